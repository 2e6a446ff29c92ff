import gzip
import json

import msgspec
import numpy as np
import pytest

from flowwarden.common.errors import FlowwardenError
from flowwarden.site.calibration import CALIBRATION_FILE_NAME, load_calibration
from packets import build_pcap, sort_by_time
from sensor.attacks import build_constant_bundle, build_dns_lookups
from sensor_runner import analyze_packets, load_default_bundle
from traffic import IPV4, build_password_guessing, build_polling, build_port_scan


@pytest.fixture
def calibrate(flowwarden, tmp_path):
    def run_command(packets, *arguments):
        (tmp_path / "sample").write_bytes(build_pcap(sort_by_time(packets)))
        return flowwarden("calibrate", tmp_path / "sample", "--state-dir", tmp_path, *arguments)

    return run_command


@pytest.mark.parametrize(
    "sample", [build_dns_lookups(400), build_polling(IPV4, 100, 60)], ids=["short duration", "few flows"]
)
def test_a_short_sample_is_rejected(calibrate, tmp_path, sample):
    process = calibrate(sample)
    assert process.returncode == 1 and "too short" in process.stderr
    assert load_calibration(tmp_path) is None


def test_calibration_meets_its_target_rate_on_later_traffic(calibrate, flowwarden, tmp_path):
    assert calibrate(build_dns_lookups(2000), "--budget", "5").returncode == 0
    (tmp_path / "later").write_bytes(build_pcap(sort_by_time(build_dns_lookups(2000, seed=1))))
    lines = flowwarden("flows", tmp_path / "later", "--score").stdout.splitlines()[1:]
    model = load_calibration(tmp_path).calibrate_model("flow", load_default_bundle().models["flow"])
    anomaly_rate = np.mean([float(line.split(",")[-2]) > model.spec.anomaly_threshold for line in lines])
    assert 0.02 < anomaly_rate < 0.08


def test_calibration_applies_to_another_model(calibrate, tmp_path):
    calibrate(build_dns_lookups(900))
    other_bundle = build_constant_bundle(logit=0.5, anomaly_threshold=1e-9)
    other_client_packets = [
        (time, frame.replace(b"\xc0\xa8\x01\x09", b"\xc0\xa8\x01\x0a"))
        for time, frame in build_dns_lookups(900, 1)
    ]
    assert analyze_packets(other_client_packets, other_bundle).alerts
    assert analyze_packets(other_client_packets, other_bundle, load_calibration(tmp_path)).alerts == []


def test_attacks_in_the_sample_are_reported_and_excluded(calibrate, tmp_path):
    process = calibrate(
        build_dns_lookups(900)
        + build_password_guessing(IPV4)
        + build_port_scan(IPV4._replace(attacker="10.6.6.6"))
    )
    assert "brute-force" in process.stdout and "10.6.6.6" in process.stdout
    calibration = load_calibration(tmp_path)
    assert calibration.known_services == [("192.168.1.9", "192.168.1.1", 53, 17)]
    assert len(calibration.samples["flow"].get_values()) == 900
    assert analyze_packets(build_password_guessing(IPV4), calibration=calibration).incidents


def test_a_known_service_raises_no_unknown_alert(calibrate, tmp_path):
    calibrate(build_dns_lookups(900))
    known_services_only = msgspec.structs.replace(load_calibration(tmp_path), samples={})
    result = analyze_packets(
        build_dns_lookups(900, 1),
        build_constant_bundle(logit=0.5, anomaly_threshold=1e-9),
        known_services_only,
    )
    assert result.alerts == [] and result.stats["detect"]["alerts_suppressed"]


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"invalid", "calibrate again"),
        (gzip.compress(json.dumps({"format": 2}).encode()), "has format 2.*update Flowwarden"),
    ],
    ids=["corrupt", "newer format"],
)
def test_an_unusable_calibration_is_rejected_with_a_remedy(tmp_path, content, expected_error):
    (tmp_path / CALIBRATION_FILE_NAME).write_bytes(content)
    with pytest.raises(FlowwardenError, match=expected_error):
        load_calibration(tmp_path)
