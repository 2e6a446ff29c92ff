"""The client and server hosts: two network namespaces with routes only to each other.

The run's process is in the client namespace. Both namespaces are destroyed when that process exits.
"""

import fcntl
import os
import shutil
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flowwarden_trainer.lab.link_emulator import LinkParameters
from flowwarden_trainer.lab.scenario_random import ScenarioRandom

RUN_DIRECTORY = Path("/run/lab")
HOME_DIRECTORY = RUN_DIRECTORY / "home"
SERVER_NAME = "server.test"
USERNAME, PASSWORD = "operator", "only-in-the-lab"
USER_ID = 4000

# From <linux/if_tun.h>.
TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x0002, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4, TUN_F_TSO6 = 0x01, 0x02, 0x04


@dataclass(frozen=True)
class Host:
    host_id: int
    network: str
    addresses: list[str]

    @classmethod
    def draw_random(cls, rng: ScenarioRandom, host_id: int, is_ipv6: bool, address_count: int) -> Self:
        subnet, suffixes = rng.randrange(250), rng.sample(range(2, 255), address_count)
        if is_ipv6:
            prefix = f"fd00:{host_id}:{subnet + 1:x}::"
            return cls(host_id, f"{prefix}/64", [f"{prefix}{suffix:x}" for suffix in suffixes])
        prefix = f"10.{host_id}.{subnet}."
        return cls(host_id, f"{prefix}0/24", [f"{prefix}{suffix}" for suffix in suffixes])

    @property
    def mac_address(self) -> str:
        return f"02:00:00:00:00:{self.host_id:02x}"

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.network

    @property
    def next_hop_address(self) -> str:
        """The on-link address through which the peer reaches `network`."""
        return f"fe80::{self.host_id}" if self.is_ipv6 else f"10.0.0.{self.host_id}"


def mount_private_directories(key_directory: Path, server: Host) -> None:
    """Mount a private /run and an overlay on /etc, with the accounts that the servers need."""
    if os.getpid() != 1 or Path("/proc/net/route").read_text().splitlines()[1:]:
        raise RuntimeError(
            "a run needs new PID and network namespaces: start it with `flowwarden-trainer lab`"
        )
    _run_setup_command("mount -t tmpfs -o mode=755 lab /run")
    shutil.copytree(key_directory, RUN_DIRECTORY)
    RUN_DIRECTORY.chmod(0o755)
    upper, work = RUN_DIRECTORY / "etc", RUN_DIRECTORY / "overlay"
    for directory in (upper, work, RUN_DIRECTORY / "empty", HOME_DIRECTORY / ".ssh", Path("/run/sshd")):
        directory.mkdir(parents=True)
    _run_setup_command(f"mount -t overlay -o lowerdir=/etc,upperdir={upper},workdir={work} lab /etc")
    user_ids = {"root": 0, "sshd": 4001, "ftp": 4002, "nobody": 65534, "nogroup": 65533, USERNAME: USER_ID}
    password_hash = (RUN_DIRECTORY / "password").read_text().strip()
    etc_files = {
        "passwd": "".join(
            f"{name}:x:{uid}:{uid}::{HOME_DIRECTORY if name == USERNAME else RUN_DIRECTORY}:/bin/sh\n"
            for name, uid in user_ids.items()
        ),
        "group": "".join(f"{name}:x:{uid}:\n" for name, uid in user_ids.items()),
        "shadow": f"{USERNAME}:{password_hash}:19000::::::\n",
        "hosts": f"127.0.0.1 localhost {os.uname().nodename}\n{server.addresses[0]} {SERVER_NAME}\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
    }
    for name, text in etc_files.items():
        write_etc_file(name, text)
    os.chown(HOME_DIRECTORY, USER_ID, USER_ID)
    os.chdir(RUN_DIRECTORY)


def write_etc_file(name: str, text: str) -> None:
    """Write /etc/`name`. Unlink it first, because a symbolic link could point outside the overlay."""
    path = Path("/etc", name)
    path.unlink(missing_ok=True)
    path.write_text(text)


def create_network(client: Host, server: Host, link: LinkParameters, rng: ScenarioRandom) -> list[int]:
    """Configure both hosts, and return the TAP file descriptors of `client` and `server`."""
    _run_setup_command("ip -batch -", "netns attach client 1\nnetns add server")
    client_tap_fd = _configure_host(client, server, link, rng)
    with enter_server_namespace():
        return [client_tap_fd, _configure_host(server, client, link, rng)]


@contextmanager
def enter_server_namespace() -> Iterator[None]:
    """Within the block, sockets and processes that this thread creates belong to the server host."""
    _set_network_namespace("server")
    try:
        yield
    finally:
        _set_network_namespace("client")


def add_firewall_rule(hook: str, rule: str) -> None:
    _run_setup_command(
        "nft -f -", f"table inet lab {{ chain {hook} {{ type filter hook {hook} priority 0; {rule}; }}; }}"
    )


def blackhole_addresses(addresses: list[str]) -> None:
    """Drop all packets to `addresses` on the server host, so that they appear unassigned."""
    protocol = "ip6" if ":" in addresses[0] else "ip"
    with enter_server_namespace():
        add_firewall_rule("input", f"{protocol} daddr {{ {', '.join(addresses)} }} drop")


def _run_setup_command(command: str, stdin_text: str = "") -> None:
    subprocess.run(command.split(), input=stdin_text, text=True, check=True)


def _set_network_namespace(name: str) -> None:
    with Path("/run/netns", name).open("rb") as namespace:
        os.setns(namespace, os.CLONE_NEWNET)


def _configure_host(host: Host, peer: Host, link: LinkParameters, rng: ScenarioRandom) -> int:
    sysctls = {
        "ipv4/tcp_timestamps": int(rng.draw_bool(0.7)),
        "ipv4/tcp_sack": int(rng.draw_bool(0.9)),
        "ipv4/tcp_window_scaling": int(rng.draw_bool(0.85)),
        "ipv4/tcp_autocorking": int(rng.draw_bool(0.5)),
        "ipv4/tcp_rmem": f"4096 {rng.draw_choice(16384, 32768, 87380, 131072, 131072)} "
        f"{1 << rng.randint(18, 24)}",
        "ipv4/tcp_syn_retries": rng.draw_choice(2, 4, 6),
        "ipv4/ip_default_ttl": rng.draw_choice(64, 64, 128),
        "ipv4/ip_local_port_range": rng.draw_choice("32768 60999", "49152 65535"),
        "ipv6/conf/default/accept_ra": 0,
        "ipv6/conf/default/accept_dad": 0,
    }
    for name, value in sysctls.items():
        Path("/proc/sys/net", name).write_text(str(value))

    tap_fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap_fd, TUNSETIFF, struct.pack("16sH22x", b"eth0", IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    fcntl.ioctl(tap_fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 if link.has_offload else 0)
    primary_address, *secondary_addresses = host.addresses
    tcp_options = f"initcwnd {rng.draw_choice(3, 4, 10, 10, 10)}"
    tcp_options += f" congctl {rng.draw_choice('cubic', 'cubic', 'reno')}"
    commands = [
        "link set lo up",
        f"link set eth0 address {host.mac_address} mtu {link.mtu} txqueuelen 10000 up",
        f"address add {primary_address} dev eth0 {'nodad' if host.is_ipv6 else ''}",
        f"address add {host.next_hop_address}/{64 if host.is_ipv6 else 24} dev eth0",
        *(f"address add {address} dev lo" for address in secondary_addresses),
        f"neighbour add {peer.next_hop_address} lladdr {peer.mac_address} dev eth0",
        f"route add {peer.network} via {peer.next_hop_address} dev eth0 src {primary_address} {tcp_options}",
    ]
    _run_setup_command("ip -batch -", "\n".join(commands))
    return tap_fd
