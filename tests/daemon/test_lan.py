"""A real DHCP server and client on a bridge that the daemon monitors."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from flowwarden.storage.database import open_database
from namespaces import SENSOR_ADDRESS, Host, require_programs, wait_until
from protocol_packets import build_arp_reply

GATEWAY_MAC, CLIENT_MAC, ROGUE_MAC, SPOOFER_MAC = (f"00:16:3e:00:00:0{number}" for number in range(1, 5))
ROGUE_ADDRESS, SPOOFER_ADDRESS = "10.99.0.66", "10.99.0.77"
LEASE_SCRIPT = """#!/bin/sh
if [ "$1" = bound ]; then
    ip address flush dev "$interface" && ip address add "$ip/24" dev "$interface"
fi
"""


@pytest.fixture
def hosts(unlinked_network):
    """The client, the rogue server and the spoofer. The sensor's host is their gateway."""
    gateway = unlinked_network.sensor_host
    gateway.run_ip(
        f"link add name br0 address {GATEWAY_MAC} up type bridge mcast_snooping 0",
        f"address add {SENSOR_ADDRESS}/24 dev br0",
    )
    with ExitStack() as stack:
        hosts = [Host(stack) for _ in range(3)]
        for index, (host, mac) in enumerate(zip(hosts, (CLIENT_MAC, ROGUE_MAC, SPOOFER_MAC), strict=True)):
            gateway.run_ip(
                f"link add name port{index} type veth peer name eth0 address {mac} netns {host.pid}",
                f"link set port{index} master br0 up",
            )
            host.run_ip("link set eth0 up")
            wait_until(lambda host=host: "state UP" in host.run_ip("link show dev eth0"))
        yield hosts


@contextmanager
def run_dnsmasq(host, interface, lease_address, directory):
    """It leases only `lease_address`, and announces itself as the router."""
    log_path = directory / f"dnsmasq-{lease_address}.log"
    options = (
        f"--no-daemon --conf-file=/dev/null --port=0 --no-ping --leasefile-ro --interface={interface} "
        f"--bind-interfaces --dhcp-range={lease_address},{lease_address},1h"
    )
    with (
        log_path.open("w") as log,
        subprocess.Popen([*host.command_prefix, "dnsmasq", *options.split()], stderr=log) as process,
    ):
        try:
            wait_until(lambda: "IP range" in log_path.read_text())
            yield
        finally:
            process.kill()


def request_lease(client, directory):
    """Return the leased address."""
    (script_path := directory / "lease.sh").write_text(LEASE_SCRIPT)
    script_path.chmod(0o755)
    client.run_ip("address flush dev eth0")
    options = "-i eth0 -f -q -n -t 10 -T 1 -x hostname:kitchen-radio"
    client.run_command("busybox", "udhcpc", *options.split(), "-s", script_path)
    client.send_datagram(SENSOR_ADDRESS)
    return client.run_ip("address show dev eth0").partition("inet ")[2].partition("/")[0]


@require_programs("dnsmasq", "busybox")
def test_a_client_keeps_its_id_and_each_attacker_is_named(unlinked_network, hosts, flowwarden, tmp_path):
    def wait_for_device(address):
        def find_device():
            process = flowwarden(
                "devices", "show", "kitchen-radio", "--json", "--state-dir", daemon.state_dir
            )
            return address in process.stdout and json.loads(process.stdout)

        return wait_until(find_device)

    def list_incident_macs():
        with open_database(daemon.state_dir) as connection:
            return sorted(connection.execute("SELECT mac, family FROM incidents"))

    gateway, (client, rogue, spoofer) = unlinked_network.sensor_host, hosts
    daemon = unlinked_network.start_daemon(interfaces=["br0"])
    with run_dnsmasq(gateway, "br0", "10.99.0.100", tmp_path):
        device = wait_for_device(request_lease(client, tmp_path))
    assert (device["macs"], device["addresses"]) == ([CLIENT_MAC], ["10.99.0.100"])

    with run_dnsmasq(gateway, "br0", "10.99.0.101", tmp_path):
        assert request_lease(client, tmp_path) == "10.99.0.101"
        assert wait_for_device("10.99.0.101")["id"] == device["id"]
    daemon.stop()
    daemon = unlinked_network.start_daemon(interfaces=["br0"])
    with run_dnsmasq(gateway, "br0", "10.99.0.102", tmp_path):
        assert request_lease(client, tmp_path) == "10.99.0.102"
        assert wait_for_device("10.99.0.102")["id"] == device["id"]
        assert not daemon.read_alerts()

        rogue.run_ip(f"address add {ROGUE_ADDRESS}/24 dev eth0")
        with run_dnsmasq(rogue, "eth0", "10.99.0.200", tmp_path):
            for _ in range(3):
                address = request_lease(client, tmp_path)
        wait_until(list_incident_macs)

    # As arpspoof does, a host with an address of its own repeats an unsolicited reply to its victim.
    spoofer.run_ip(f"address add {SPOOFER_ADDRESS}/24 dev eth0")
    spoofer.send_datagram(SENSOR_ADDRESS)
    for _ in range(14):
        spoofer.send_packets([(0, build_arp_reply(SPOOFER_MAC, SENSOR_ADDRESS, CLIENT_MAC, address))])
        time.sleep(0.5)
    wait_until(lambda: len(list_incident_macs()) > 1)
    daemon.stop()
    assert list_incident_macs() == [(ROGUE_MAC, "spoofing"), (SPOOFER_MAC, "spoofing")]
    assert {alert["ether"]["src_mac"] for alert in daemon.read_alerts()} == {ROGUE_MAC, SPOOFER_MAC}
