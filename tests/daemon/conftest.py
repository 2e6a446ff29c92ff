from pathlib import Path

import pytest

from namespaces import create_network
from packets import build_rejected
from sensor_runner import analyze_packets


@pytest.fixture
def unlinked_network(tmp_path):
    with create_network(tmp_path) as hosts:
        yield hosts


@pytest.fixture
def network(unlinked_network):
    unlinked_network.add_veth_pair()
    return unlinked_network


@pytest.fixture(scope="session")
def build_scan():
    """A function that builds the packets of a port scan from an address in 127.0.0.0/8."""

    def build_packets(source, ports=range(1, 61), destination="127.0.0.2"):
        return [
            packet for port in ports for packet in build_rejected(0, (source, 50000), (destination, port))
        ]

    return build_packets


@pytest.fixture(scope="session")
def alert_record(build_scan):
    """An EVE alert as the sensor writes it."""
    return analyze_packets(build_scan("127.0.0.9")).alerts[0]


@pytest.fixture(scope="session")
def inject_fault():
    """A function that returns the `program` for a daemon with one of the faults in fault_injection.py."""
    return lambda function_name: (Path(__file__).with_name("fault_injection.py"), function_name)
