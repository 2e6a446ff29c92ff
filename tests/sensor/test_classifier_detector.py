from datetime import datetime

import pytest

from packets import START_SECONDS
from sensor.attacks import build_constant_bundle, build_dns_lookups
from sensor_runner import analyze_packets
from traffic import IPV4, IPV6, build_password_guessing, build_polling


@pytest.mark.parametrize("hosts", [IPV4, IPV6], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("port", [21, 40404])
def test_password_guessing_on_any_port_is_one_explained_incident(hosts, port):
    result = analyze_packets(build_password_guessing(hosts, port))
    assert result.incidents == [("brute-force", hosts.attacker, hosts.victim)]
    context = result.alerts[0]["alert"]["context"]
    assert context["detector"] == "conversation model"
    assert all(
        {"name", "value", "unit", "usual", "contribution"} <= set(reason) for reason in context["reasons"]
    )
    assert datetime.fromisoformat(result.alerts[0]["timestamp"]).timestamp() - START_SECONDS < 150


def test_a_few_failed_logins_raise_no_alert():
    assert analyze_packets(build_password_guessing(IPV4, count=4)).alerts == []


def test_the_sequence_model_scores_only_repeated_connections_and_at_intervals():
    def count_scored_sequences(count):
        return analyze_packets(build_polling(IPV4, count)).stats["flowwarden"]["conversations_scored"]

    assert count_scored_sequences(3) == 0
    assert 0 < count_scored_sequences(400) <= 400 / 4


def test_sequences_that_are_due_together_are_all_scored():
    def count_scored_sequences(ports):
        packets = [packet for port in ports for packet in build_password_guessing(IPV4, port, count=8)]
        return analyze_packets(packets).stats["flowwarden"]["conversations_scored"]

    assert count_scored_sequences(range(100, 140)) == 40 * count_scored_sequences([21]) > 0


@pytest.mark.parametrize("family", ["botnet", "infiltration"])
def test_repeated_flow_verdicts_open_an_incident(family):
    bundle = build_constant_bundle(family)
    assert analyze_packets(build_polling(IPV4, 5), bundle).alerts == []
    assert analyze_packets(build_polling(IPV4, 60), bundle).incidents == [
        (family, IPV4.attacker, IPV4.victim)
    ]


def test_weak_verdicts_need_many_more_repeats():
    bundle = build_constant_bundle("botnet", logit=0.5)
    assert analyze_packets(build_polling(IPV4, 60, period=1), bundle).alerts == []
    assert (
        analyze_packets(build_polling(IPV4, 400, period=1), bundle).alerts[0]["alert"]["context"]["verdict"]
        == "weak"
    )


def test_flow_verdicts_cannot_override_the_sequence_model():
    assert analyze_packets(build_polling(IPV4), build_constant_bundle("brute-force")).alerts == []


@pytest.mark.parametrize(("logit", "verdict"), [(0.5, "escalated"), (20, "anomalous")])
def test_escalations_and_sustained_anomalies_raise_unknown(logit, verdict):
    result = analyze_packets(
        build_dns_lookups(900), build_constant_bundle(logit=logit, anomaly_threshold=1e-9)
    )
    assert [family for family, _, _ in result.incidents] == ["unknown"]
    context = result.alerts[0]["alert"]["context"]
    assert (context["verdict"], context["explained"]) == (verdict, "anomaly")
