import subprocess
import sys

from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from packets import build_pcap, build_ping, sort_by_time
from sensor_runner import analyze_packets, load_default_bundle
from traffic import IPV4, IPV6, build_password_guessing, build_port_scan


def test_rotated_files_are_one_capture_in_any_order(flowwarden, tmp_path):
    packets = sort_by_time(build_port_scan(IPV4, ports=range(1, 31), gap=1))
    for name, part in {"first": packets[:30], "second": packets[30:]}.items():
        (tmp_path / name).write_bytes(build_pcap(part))
    assert "Found: 1 scan" in flowwarden("analyze", "first", "second", cwd=tmp_path).stdout
    assert "Found: 1 scan" in flowwarden("analyze", "second", "first", cwd=tmp_path).stdout


def test_alerts_keep_the_capture_time_after_a_clock_step():
    earlier_packets = [(7200, build_ping("10.0.0.1", "10.0.0.2"))]
    assert (
        analyze_packets(build_pcap(earlier_packets + build_port_scan(IPV4)))
        .alerts[0]["timestamp"]
        .startswith("2023-11-14T22:13:20")
    )


def test_on_batch_receives_every_flow_and_changes_no_alert(tmp_path):
    (capture := tmp_path / "in").write_bytes(
        build_pcap(sort_by_time(build_password_guessing(IPV4) + build_port_scan(IPV6)))
    )
    flow_counts = []
    config = SensorConfig(load_default_bundle(), Settings())
    plain_sensor = Sensor(config)
    observed_sensor = Sensor(config, on_batch=lambda batch: flow_counts.append(len(batch.flows)))
    alerts = list(replay_captures([capture], plain_sensor))
    assert len({alert.incident_id for alert in alerts}) == 2
    assert (list(replay_captures([capture], observed_sensor)), observed_sensor.get_counters()) == (
        alerts,
        plain_sensor.get_counters(),
    )
    assert sum(flow_counts) == observed_sensor.get_counters()["flow"]["total"]


def test_the_sensor_imports_no_training_or_build_dependency():
    script = """
import importlib, pkgutil, sys, flowwarden
from flowwarden.cli import main
for module in pkgutil.walk_packages(flowwarden.__path__, "flowwarden."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
sys.argv = ["flowwarden", "demo"]
assert main() == 0 and "flowwarden.daemon" in sys.modules
heavy = {"tensorflow", "keras", "torch", "pandas", "polars", "scapy", "shap", "flowwarden_trainer", "Cython"}
sys.exit(" ".join(heavy & set(sys.modules)) or None)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
