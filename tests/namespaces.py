"""Test hosts in network namespaces with no route out, and real daemons that run on them."""

import ctypes.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from flowwarden.daemon.status_socket import read_report
from flowwarden.outputs.rotating_log import get_stats_path

SENSOR_ADDRESS, PEER_ADDRESS = "10.99.0.2", "10.99.0.1"


def require_programs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def wait_until(predicate, timeout_seconds=60):
    """Return the first true result of `predicate`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, (
            f"{predicate.__qualname__} was still false after {timeout_seconds} s"
        )
        time.sleep(0.05)
    return result


def read_records(path):
    """Parse the complete JSON lines of `path`, which may be growing."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class Host:
    """A process that blocks on a pipe owns the namespaces, so that they do not outlive the tests."""

    def __init__(self, stack):
        command = ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"]
        self._process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self._process.stdout.readline()
        self.pid = self._process.pid
        self.command_prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--wd=."]
        # IPv6 autoconfiguration would add packets to the tests' counts.
        self.run_command("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")
        # sysfs lists the interfaces of the namespace that mounted it.
        self.run_command("mount", "-t", "sysfs", "sysfs", "/sys")

    def run_command(self, *command, **options):
        options = {"check": True, "capture_output": True, "text": True, "timeout": 60} | options
        return subprocess.run([*self.command_prefix, *map(str, command)], **options)

    def run_ip(self, *commands):
        return self.run_command("ip", "-batch", "-", input="\n".join(commands)).stdout

    @contextmanager
    def enter_namespace(self):
        """Sockets that are created in this context belong to this host."""
        with (
            Path("/proc/thread-self/ns/net").open() as original,
            Path(f"/proc/{self.pid}/ns/net").open() as namespace,
        ):
            os.setns(namespace, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(original, os.CLONE_NEWNET)

    def send_datagram(self, address):
        """The kernel resolves `address` with ARP first."""
        with self.enter_namespace(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
            udp_socket.sendto(b"test", (address, 9))

    def send_packets(self, packets, interface="eth0"):
        """Send (time, frame) pairs, ignoring times. Addresses must belong to test hosts or 127.0.0.0/8."""
        with self.enter_namespace(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw_socket:
            raw_socket.bind((interface, 0))
            for _, frame in packets:
                raw_socket.send(frame)
        return len(packets)


class Network:
    """The sensor runs on `sensor_host`, and veth pairs connect it to `peer_host`."""

    def __init__(self, stack, directory):
        self._stack, self.directory = stack, directory
        self.sensor_host, self.peer_host = Host(stack), Host(stack)

    def add_veth_pair(self, name="eth0"):
        self.sensor_host.run_ip(f"link add name {name} type veth peer name {name} netns {self.peer_host.pid}")
        for host, address in ((self.sensor_host, SENSOR_ADDRESS), (self.peer_host, PEER_ADDRESS)):
            host.run_ip(
                f"link set dev {name} up", *[f"address add {address}/24 dev {name}"] * (name == "eth0")
            )
        for host in (self.sensor_host, self.peer_host):
            wait_until(lambda host=host: "state UP" in host.run_ip(f"link show dev {name}"))

    def add_bridge(self):
        """Make eth0 of `sensor_host` a port of br0."""
        # A bridge's firewall, where the kernel has one, drops packets that have no checksum.
        self.sensor_host.run_command(
            "sh", "-c", "echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables", check=False
        )
        self.sensor_host.run_ip(
            "link add name br0 up type bridge mcast_snooping 0", "link set eth0 master br0"
        )
        wait_until(lambda: "state UP" in self.sensor_host.run_ip("link show dev br0"))

    def start_daemon(self, interfaces=("eth0",), program=("-m", "flowwarden"), environment=None, **settings):
        daemon = Daemon(self.directory, interfaces)
        daemon.write_settings(**settings)
        command = [
            *self.sensor_host.command_prefix,
            sys.executable,
            *program,
            "run",
            "--config",
            daemon.settings_path,
        ]
        with daemon.stderr_path.open("w") as output:
            daemon.process = subprocess.Popen(command, stderr=output, env=os.environ | (environment or {}))
        self._stack.enter_context(daemon.process)
        self._stack.callback(daemon.process.kill)
        daemon.wait_for_message("ready;")
        return daemon


class Daemon:
    def __init__(self, directory, interfaces):
        self.settings_path, self.stderr_path = directory / "settings.yaml", directory / "stderr"
        self.state_dir, self.log_path = directory / "state", directory / "log" / "eve.json"
        self.stats_path = get_stats_path(self.log_path)
        self._interfaces = list(interfaces)
        self.process = None

    def write_settings(self, capture=None, alerts=None, **sections):
        settings = {
            "state_dir": str(self.state_dir),
            # The ring buffer holds several seconds of packets, because a busy machine may stall the daemon.
            "capture": {"interfaces": self._interfaces, "buffer_megabytes": 32, **(capture or {})},
            "alerts": {"log": str(self.log_path), **(alerts or {})},
        }
        self.settings_path.write_text(yaml.safe_dump(settings | sections))

    def wait_for_message(self, text, count=1):
        def is_logged():
            has_exited, messages = self.process.poll() is not None, self.stderr_path.read_text()
            assert messages.count(text) >= count or not has_exited, messages
            return messages.count(text) >= count

        wait_until(is_logged)

    def get_report(self):
        return read_report(self.state_dir)

    def get_sensor_counters(self):
        """Return the `flowwarden` section of the counters."""
        return self.get_report().counters["flowwarden"]

    def read_alerts(self):
        return read_records(self.log_path)

    def read_alerts_from(self, source):
        return [alert for alert in self.read_alerts() if alert["src_ip"] == source]

    def wait_for_alert(self, source):
        return wait_until(lambda: self.read_alerts_from(source))[0]

    def wait_for_packets(self, count):
        wait_until(lambda: self.get_report().counters["decoder"]["pkts"] >= count)

    def reload(self):
        reload_count = self.stderr_path.read_text().count("reload finished")
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_message("reload finished", reload_count + 1)

    def stop(self, signal_number=signal.SIGTERM):
        """Return the counters of the final stats record."""
        self.process.send_signal(signal_number)
        assert self.process.wait(60) == 0, self.stderr_path.read_text()
        return read_records(self.stats_path)[-1]["stats"]


@contextmanager
def create_network(directory):
    """Yield two hosts without a link. Skips the test where namespaces cannot be created."""
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))) or not ctypes.util.find_library("pcap"):
        pytest.skip("needs iproute2, util-linux and libpcap")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs root, to create network namespaces")
    with ExitStack() as stack:
        yield Network(stack, directory)
