"""Fast retries to a captive portal are no flood, but an attack on a named local server is."""

import pytest

from packets import build_rejected
from sensor.baseline_attacks import CLOUD, Host
from sensor_runner import analyze_packets

PORTAL = "192.168.5.1"


@pytest.mark.parametrize(
    ("other_name", "rate", "expected_families"),
    [("api.plugs.com", 600, set()), ("www.cameras.com", 600, {"flood"}), ("api.plugs.com", 3000, {"flood"})],
    ids=["portal", "one domain", "too fast"],
)
def test_only_retries_to_a_sinkhole_are_exempt(other_name, rate, expected_families):
    camera, plug = Host("192.168.1.20"), Host("192.168.1.21")
    packets = camera.build_polling(0, 400, 20, CLOUD) + plug.build_polling(0, 400, 20, CLOUD)
    packets += plug.build_lookup(400, other_name, PORTAL) + camera.build_lookup(
        401, "api.cameras.com", PORTAL
    )
    for index in range(8 * rate):
        packets += build_rejected(402 + index / rate, (camera.address, 1024 + index), (PORTAL, 443))
    assert {family for family, _, _ in analyze_packets(packets).incidents} == expected_families
