from ipaddress import ip_address

import pytest

from flowwarden.alerts.community_id import compute_community_id
from flowwarden.schema.findings import Endpoints


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        (6, "1:wCb3OG7yAFWelaUydu0D+125CLM="),
        (17, "1:0Mu9InQx6z4ZiCZM/7HXi2WMhOg="),
        (1, "1:crodRHL2FEsHjbv3UkRrfbs4bZ0="),
    ],
)
def test_community_id_matches_the_specification(protocol, expected):
    ports = (8 * 256, 0) if protocol == 1 else (1122, 3344)
    assert (
        compute_community_id(Endpoints(ip_address("1.2.3.4"), ip_address("5.6.7.8"), *ports, protocol))
        == expected
    )


def test_community_id_is_the_same_in_both_directions():
    first, second = ip_address("fd00::1"), ip_address("fd00::2")
    assert compute_community_id(Endpoints(first, second, 9, 7, 6)) == compute_community_id(
        Endpoints(second, first, 7, 9, 6)
    )


@pytest.mark.parametrize(("icmp_type", "reply_type", "is_symmetric"), [(8, 0, True), (3, 3, False)])
def test_only_icmp_types_with_a_counterpart_are_reordered(icmp_type, reply_type, is_symmetric):
    first, second = ip_address("10.0.0.1"), ip_address("10.0.0.2")
    forward = compute_community_id(Endpoints(first, second, icmp_type * 256, 0, 1))
    assert (forward == compute_community_id(Endpoints(second, first, reply_type * 256, 0, 1))) == is_symmetric
