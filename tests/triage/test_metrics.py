import shutil
import subprocess

import pytest

from flowwarden.outputs.metric_texts import get_help_text
from flowwarden.outputs.prometheus import flatten_counters, format_metrics
from flowwarden.schema.stats import HealthReport
from namespaces import create_network


@pytest.fixture(scope="module")
def report(tmp_path_factory) -> HealthReport:
    with create_network(tmp_path_factory.mktemp("network")) as network:
        network.add_veth_pair()
        report = network.start_daemon().get_report()
    report.incident_counts = {"high": {"beacon": 3}}
    report.counters["flowwarden"]["bundle"] = 'é"\\\n'
    return report


def test_every_counter_of_the_daemon_has_a_help_text(report):
    assert [name for name, _ in flatten_counters(report.counters) if not get_help_text(name)] == []


def test_incidents_are_counted_by_severity_and_family(report):
    lines = format_metrics(report).splitlines()
    assert 'flowwarden_incidents{severity="high",family="beacon"} 3' in lines
    assert 'flowwarden_incidents{severity="low",family="beacon"} 0' in lines


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics(report):
    result = subprocess.run(
        ["promtool", "check", "metrics"],
        input=format_metrics(report),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
