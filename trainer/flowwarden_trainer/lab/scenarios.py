"""The registry of scenarios, with their labels and recording limits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from flowwarden_trainer.lab.attacks import brute_force, floods, scans
from flowwarden_trainer.lab.attacks import services as service_attacks
from flowwarden_trainer.lab.attacks import web as web_attacks
from flowwarden_trainer.lab.context import TrafficGenerator
from flowwarden_trainer.lab.hosts import PASSWORD
from flowwarden_trainer.lab.workloads import services, sockets, ssh_ftp, transfers, web


@dataclass(frozen=True)
class ScenarioSpec:
    """The label and limits of a run, and the log output that verifies the label."""

    kind: str = "benign"
    family: str = "-"
    flow_limit_range: tuple[int, int] = (20, 70)  # each run draws its flow limit from this range
    max_packets: int = 1200
    max_seconds: float = 480
    grace_seconds: float = 40
    client_count: int = 1
    server_count: int = 1
    log_pattern: str = ""  # a regular expression for the output of the servers and tools
    min_matches: int = 1
    min_matches_per_second: float = 0
    reuses_connections: bool = False  # if so, log matches give the size of an attack, not flows


@dataclass(frozen=True)
class Scenario:
    name: str
    tool: str
    run_count: int
    spec: ScenarioSpec
    generate_traffic: TrafficGenerator
    supports_ipv6: bool = True


UNLIMITED_FLOWS = (100_000, 100_000)
LOGIN_FAILURE_PATTERN = "Failed password|Bad password|FAIL LOGIN|wrong password"
HTTP_OK_PATTERN, HTTP_NOT_FOUND_PATTERN = "http_status=200", "http_status=404"

PORT_SCAN = ScenarioSpec(
    "port-scan", "scan", UNLIMITED_FLOWS, max_packets=8000, max_seconds=120, log_pattern="Nmap done: [1-9]"
)
SLOW_PORT_SCAN = replace(PORT_SCAN, max_seconds=400, log_pattern="Starting Nmap")
HOST_SWEEP = replace(PORT_SCAN, kind="sweep", server_count=200, max_seconds=200)
PING_SWEEP = replace(HOST_SWEEP, kind="ping-sweep")
PACKET_FLOOD = ScenarioSpec(
    "flood",
    "flood",
    UNLIMITED_FLOWS,
    max_packets=40_000,
    max_seconds=60,
    log_pattern=r"\d{4} packets transmitted",
)
BRUTE_FORCE = ScenarioSpec(
    "guess",
    "brute-force",
    (26, 70),
    max_packets=2000,
    max_seconds=300,
    log_pattern=LOGIN_FAILURE_PATTERN,
    min_matches=8,
)
SSH_BRUTE_FORCE = replace(BRUTE_FORCE, kind="ssh-guess", flow_limit_range=(26, 45))
FTP_BRUTE_FORCE = replace(BRUTE_FORCE, kind="ftp-guess")
HTTP_BRUTE_FORCE = replace(
    BRUTE_FORCE, kind="http-guess", flow_limit_range=(30, 120), max_packets=1500, grace_seconds=10
)
WEB_SCAN = ScenarioSpec(
    "web-scan",
    "web-attack",
    (40, 150),
    max_packets=1800,
    max_seconds=120,
    grace_seconds=10,
    log_pattern=HTTP_NOT_FOUND_PATTERN,
    min_matches=20,
)
SQL_INJECTION = replace(WEB_SCAN, kind="web-sqli", log_pattern=HTTP_OK_PATTERN)
HTTP_FLOOD = ScenarioSpec(
    "http-flood",
    "flood",
    (200, 400),
    max_packets=3000,
    max_seconds=20,
    grace_seconds=3,
    log_pattern=HTTP_OK_PATTERN,
    min_matches=100,
    min_matches_per_second=150,
)
SLOW_HTTP = ScenarioSpec(
    "slow-http",
    "slow-dos",
    UNLIMITED_FLOWS,
    max_packets=12_000,
    max_seconds=130,
    log_pattern=r"connected: +\S+ +([4-9]\d|\d{3})",
)

PERIODIC = ScenarioSpec()
SSH_LOGIN = ScenarioSpec(
    flow_limit_range=(20, 36), max_packets=1500, max_seconds=400, log_pattern="Accepted |auth succeeded"
)
FTP_LOGIN = ScenarioSpec(
    flow_limit_range=(30, 100), max_packets=1500, max_seconds=400, log_pattern="OK LOGIN"
)
BURSTY = ScenarioSpec(
    flow_limit_range=(30, 150), max_packets=2000, max_seconds=200, log_pattern=HTTP_OK_PATTERN
)
MULTI_USER = replace(BURSTY, flow_limit_range=(200, 400), max_packets=6000, max_seconds=120)
BUSY_SERVER = replace(MULTI_USER, client_count=40, max_packets=10_000, flow_limit_range=(600, 800))
LONG_POLLING = replace(BURSTY, flow_limit_range=(20, 60), max_seconds=300, grace_seconds=60)
LONG_POLLING_NAT = replace(LONG_POLLING, flow_limit_range=(150, 300), max_packets=4000, max_seconds=150)
RESOLVERS = replace(MULTI_USER, client_count=5, log_pattern="")
CONNECTION_RETRIES = replace(PERIODIC, flow_limit_range=(20, 150), max_seconds=300)
PEER_TO_PEER = replace(MULTI_USER, server_count=200, log_pattern="")
MULTICAST = replace(PERIODIC, flow_limit_range=(40, 150), max_seconds=120)
SERVICE_CLIENT = ScenarioSpec(flow_limit_range=(26, 70), max_packets=1400, max_seconds=130, grace_seconds=16)
SERVICE_OUTAGE = replace(SERVICE_CLIENT, flow_limit_range=(60, 400), max_seconds=60)
LONG_SESSION = replace(SERVICE_CLIENT, flow_limit_range=UNLIMITED_FLOWS, max_packets=1800)
UPLOAD = replace(SERVICE_CLIENT, flow_limit_range=(40, 150), max_packets=2200, max_seconds=90)
GALLERY = replace(UPLOAD, flow_limit_range=(80, 250), log_pattern=HTTP_OK_PATTERN)
HTTP_SESSION_BRUTE_FORCE = replace(HTTP_BRUTE_FORCE, max_seconds=130, reuses_connections=True)
KEEP_ALIVE_FLOOD = replace(
    HTTP_FLOOD, flow_limit_range=UNLIMITED_FLOWS, max_packets=4000, grace_seconds=10, reuses_connections=True
)

# The server's log line for a failed login. Redis has none, so its pattern matches each AUTH command.
SERVICE_FAILURE_PATTERNS = {
    "postgresql": "password authentication failed for user .*\n.*DETAIL",
    "mariadb": r"\[Warning\] Access denied",
    "redis": r'(?i)"auth" "\(redacted',
    "mqtt": "disconnected, not authorised",
    "imap": "Password mismatch",
    "pop3": "Password mismatch",
}
SERVICE_TOOLS = {
    "hydra": (service_attacks.run_hydra, ("postgresql", "mariadb", "redis", "imap", "pop3")),
    "medusa": (service_attacks.run_medusa, ("postgresql", "mariadb")),
    "ncrack": (service_attacks.run_ncrack, ("mariadb", "mqtt", "imap", "pop3")),
}
MULTIPLE_LOGIN_SERVICES = ("redis", "imap", "pop3")  # these keep the connection open after a failed login

NMAP_SCAN_FLAGS = {
    "syn": "-sS",
    "connect": "-sT",
    "fin": "-sF",
    "null": "-sN",
    "xmas": "-sX",
    "ack": "-sA",
    "udp": "-sU",
}
BRUTE_FORCE_SPECS = {"ssh": SSH_BRUTE_FORCE, "ftp": FTP_BRUTE_FORCE, "http": HTTP_BRUTE_FORCE}


def _define_workload(name: str, run_count: int, spec: ScenarioSpec, generator: TrafficGenerator) -> Scenario:
    return Scenario(name, name, run_count, spec, generator)


def _define_service_scenarios(name: str) -> Iterator[Scenario]:
    stale = replace(SERVICE_CLIENT, log_pattern=SERVICE_FAILURE_PATTERNS[name], min_matches=4)
    guess = replace(stale, kind=f"{name}-guess", family="brute-force", min_matches=8)
    for tool, (run_tool, names) in SERVICE_TOOLS.items():
        if name in names:
            spec = replace(guess, reuses_connections=name in MULTIPLE_LOGIN_SERVICES)
            generator = partial(run_tool, name=name)
            yield Scenario(f"{tool}-{name}", tool, 6, spec, generator, supports_ipv6=tool != "medusa")
    scripts: list[tuple[str, int, ScenarioSpec, Callable[..., None]]] = [
        ("loop-guess", 10, guess, service_attacks.guess_per_connection),
        ("per-request", 10, SERVICE_CLIENT, services.connect_per_request),
        ("stale", 5, stale, partial(services.retry_stale_password, uses_backoff=False)),
        ("backoff", 4, stale, partial(services.retry_stale_password, uses_backoff=True)),
        ("outage", 4, SERVICE_OUTAGE, services.reconnect_during_outage),
        ("busy", 8, LONG_SESSION, services.hold_busy_sessions),
        ("idle", 4, LONG_SESSION, services.hold_idle_sessions),
    ]
    if name in MULTIPLE_LOGIN_SERVICES:
        spec, guess_in_sessions = replace(guess, reuses_connections=True), service_attacks.guess_in_sessions
        scripts += [
            ("batch-guess", 6, spec, partial(guess_in_sessions, is_unlimited=False)),
            ("session-guess", 8, spec, partial(guess_in_sessions, is_unlimited=True)),
        ]
    for suffix, run_count, spec, script in scripts:
        yield _define_workload(f"{name}-{suffix}", run_count, spec, partial(script, name=name))


_SCENARIOS = [
    *(
        Scenario(f"nmap-{name}", "nmap", 2, PORT_SCAN, partial(scans.scan_ports, scan_flag=flag))
        for name, flag in NMAP_SCAN_FLAGS.items()
    ),
    Scenario("nmap-slow", "nmap", 3, SLOW_PORT_SCAN, scans.scan_ports_slowly),
    Scenario("nmap-sweep", "nmap", 3, HOST_SWEEP, partial(scans.sweep_hosts, use_ping=False)),
    Scenario("nmap-ping", "nmap", 2, PING_SWEEP, partial(scans.sweep_hosts, use_ping=True)),
    *(
        Scenario(
            f"{protocol}-flood",
            "hping3",
            2,
            replace(PACKET_FLOOD, kind=f"{protocol}-flood"),
            partial(floods.send_flood, protocol=protocol),
        )
        for protocol in ("syn", "udp", "icmp")
    ),
    *(
        Scenario(f"hydra-{service}", "hydra", 24, spec, partial(brute_force.run_hydra, service=service))
        for service, spec in BRUTE_FORCE_SPECS.items()
    ),
    *(
        Scenario(
            f"medusa-{service}",
            "medusa",
            12,
            spec,
            partial(brute_force.run_medusa, service=service),
            supports_ipv6=False,
        )
        for service, spec in BRUTE_FORCE_SPECS.items()
    ),
    Scenario("ncrack-ssh", "ncrack", 14, SSH_BRUTE_FORCE, partial(brute_force.run_ncrack, service="ssh")),
    Scenario("ncrack-ftp", "ncrack", 14, FTP_BRUTE_FORCE, partial(brute_force.run_ncrack, service="ftp")),
    Scenario("openssh-guess", "openssh", 24, SSH_BRUTE_FORCE, brute_force.guess_ssh_passwords),
    Scenario("ftplib-guess", "ftplib", 18, FTP_BRUTE_FORCE, brute_force.guess_ftp_passwords),
    Scenario("httplib-guess", "httplib", 14, HTTP_BRUTE_FORCE, brute_force.guess_http_passwords),
    *(
        Scenario(tool, tool, 16, WEB_SCAN, partial(web_attacks.scan_paths, tool=tool))
        for tool in ("dirb", "gobuster", "ffuf")
    ),
    Scenario("sqlmap", "sqlmap", 10, SQL_INJECTION, web_attacks.run_sqlmap),
    *(
        Scenario(tool, tool, 8, HTTP_FLOOD, partial(web_attacks.send_http_flood, tool=tool))
        for tool in ("ab", "wrk", "hey")
    ),
    *(
        Scenario(
            f"slow-{mode}", "slowhttptest", 6, SLOW_HTTP, partial(web_attacks.run_slowhttptest, mode=mode)
        )
        for mode in ("headers", "body", "read")
    ),
    _define_workload("port-check", 18, PERIODIC, sockets.check_port),
    _define_workload("banner-check", 18, PERIODIC, sockets.check_banner),
    _define_workload("health-check", 20, PERIODIC, web.check_health),
    _define_workload("api-polling", 44, PERIODIC, web.poll_api),
    _define_workload("web-login", 10, PERIODIC, web.repeat_web_login),
    _define_workload("device-polling", 50, PERIODIC, sockets.poll_device),
    _define_workload("ssh-key", 22, SSH_LOGIN, partial(ssh_ftp.run_ssh_commands, password=None)),
    _define_workload("ssh-password", 20, SSH_LOGIN, partial(ssh_ftp.run_ssh_commands, password=PASSWORD)),
    _define_workload("scp", 14, SSH_LOGIN, ssh_ftp.run_scp),
    _define_workload("rsync", 14, SSH_LOGIN, ssh_ftp.run_rsync),
    _define_workload("ftp-mirror", 12, FTP_LOGIN, ssh_ftp.mirror_ftp_directory),
    _define_workload("ftp-login", 24, FTP_LOGIN, ssh_ftp.repeat_ftp_login),
    _define_workload("browsing", 28, BURSTY, web.browse_site),
    _define_workload("crawling", 12, BURSTY, web.crawl_site),
    _define_workload("downloads", 14, BURSTY, web.download_packages),
    _define_workload("reverse-proxy", 16, BURSTY, web.run_reverse_proxy),
    _define_workload("busy-server", 4, BUSY_SERVER, web.simulate_busy_server),
    _define_workload("lan-behind-nat", 8, MULTI_USER, web.simulate_nat_gateway),
    _define_workload("long-polling", 10, LONG_POLLING, web.send_long_polls),
    _define_workload(
        "long-polling-nat", 8, LONG_POLLING_NAT, partial(web.send_long_polls, user_count_range=(30, 150))
    ),
    _define_workload("resolvers", 6, RESOLVERS, sockets.send_udp_queries),
    _define_workload("dead-server", 14, CONNECTION_RETRIES, sockets.retry_connections),
    _define_workload("peer-to-peer", 4, PEER_TO_PEER, sockets.contact_peers),
    _define_workload("multicast", 4, MULTICAST, sockets.send_multicast_discovery),
    *(scenario for name in SERVICE_FAILURE_PATTERNS for scenario in _define_service_scenarios(name)),
    *(
        _define_workload(
            f"{name}-session-guess",
            8,
            HTTP_SESSION_BRUTE_FORCE,
            partial(service_attacks.guess_in_http_connection, uses_form=name == "form"),
        )
        for name in ("form", "basic")
    ),
    *(
        Scenario(
            f"{tool}-keep-alive",
            tool,
            5,
            KEEP_ALIVE_FLOOD,
            partial(web_attacks.send_http_flood, tool=tool, is_persistent=True),
        )
        for tool in ("ab", "wrk", "hey")
    ),
    _define_workload("http-busy", 12, LONG_SESSION, transfers.hold_http_connection),
    _define_workload("upload-backup", 6, UPLOAD, transfers.upload_backup),
    _define_workload("upload-files", 10, UPLOAD, transfers.upload_files),
    _define_workload("upload-sync", 6, UPLOAD, transfers.sync_directory),
    _define_workload("gallery", 8, GALLERY, partial(transfers.view_gallery, keep_alive=False)),
    _define_workload("gallery-keep-alive", 8, GALLERY, partial(transfers.view_gallery, keep_alive=True)),
]
SCENARIOS = {scenario.name: scenario for scenario in _SCENARIOS}
