"""Port scans and host sweeps with nmap. The source address is never spoofed."""

from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import add_firewall_rule, blackhole_addresses, enter_server_namespace
from flowwarden_trainer.lab.processes import run_command
from flowwarden_trainer.lab.servers.ssh_ftp import start_ssh_server
from flowwarden_trainer.lab.servers.web import start_website


def scan_ports(context: ScenarioContext, scan_flag: str) -> None:
    rng = context.rng
    ports = rng.draw_choice(
        f"--top-ports {rng.draw_log_int(100, 1000)}", f"-p 1-{rng.draw_log_int(100, 1000)}"
    )
    order_flag, max_rate = rng.draw_optional(0.3, "-r"), rng.draw_log_int(30, 3000)
    _scan_server(context, f"{scan_flag} {ports} {order_flag} --min-rate 20 --max-rate {max_rate}")


def scan_ports_slowly(context: ScenarioContext) -> None:
    rng = context.rng
    scan_flag = rng.draw_choice("-sS", "-sS", "-sT", "-sF", "-sU")
    port_count, delay_ms = rng.randint(60, 90), rng.draw_log_int(1500, 4500)
    _scan_server(context, f"{scan_flag} --top-ports {port_count} --scan-delay {delay_ms}ms")


def sweep_hosts(context: ScenarioContext, use_ping: bool) -> None:
    rng = context.rng
    port = start_website(context).port if rng.draw_bool(0.5) else rng.draw_choice(22, 23, 445, 3389)
    blackhole_addresses(context.server_addresses[rng.draw_log_int(3, 60) :])
    probe = "-sn -PE" if use_ping else f"-Pn {rng.draw_choice('-sS', '-sS', '-sT', '-sU')} -p {port}"
    rate = rng.draw_log_int(3, 500)
    _run_nmap(context, f"{probe} --min-rate {rate} --max-rate {rate}", context.server_addresses)


def _scan_server(context: ScenarioContext, options: str) -> None:
    open_ports = f"{{ {start_website(context).port}, {start_ssh_server(context)} }}"
    verdict = context.rng.draw_choice("accept", "accept", "drop")  # the other ports are closed or filtered
    with enter_server_namespace():
        add_firewall_rule("input", f"th dport != {open_ports} {verdict}")
    _run_nmap(context, f"-Pn {options}", [context.server_address])


def _run_nmap(context: ScenarioContext, options: str, targets: list[str]) -> None:
    retries = context.rng.draw_choice(0, 1)
    run_command(f"nmap -n {context.ipv6_flag} --max-retries {retries} {options} {' '.join(sorted(targets))}")
