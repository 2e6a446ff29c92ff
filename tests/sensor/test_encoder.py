"""The inputs that device baselines store, and the default bundle's distances between them."""

import numpy as np
import pytest

from flowwarden.models.connection_features import (
    CONNECTION_FEATURES,
    compute_connection_inputs,
    unpack_inputs,
)
from flowwarden.models.encoder import PLAIN_ENCODER
from flowwarden.pipeline.batch_reader import read_batches
from flowwarden.schema.records import CONNECTION_RECORD
from packets import build_connection, build_udp
from sensor_runner import load_default_bundle, write_temporary_capture

CLIENT, SERVER = ("10.0.0.2", 50000), ("192.0.2.1", 443)


def read_records(packets):
    with write_temporary_capture(packets) as path:
        return np.concatenate([batch.connection_records for batch in read_batches(path)])


def build_udp_exchanges(count, period_seconds):
    return [
        packet
        for time in range(0, count * period_seconds, period_seconds)
        for packet in ((time, build_udp(CLIENT, SERVER, 40)), (time + 0.2, build_udp(SERVER, CLIENT, 100)))
    ]


def test_the_stored_bytes_of_a_connection_never_change():
    records = read_records(build_connection(0, CLIENT, SERVER, (200, -900, 100, -900), pause=0.5))
    assert compute_connection_inputs(records).tolist() == [[35, 19, 21, 66, 58, 45, 16, 87, 79, 0]]
    assert compute_connection_inputs(records, True).tolist() == [[35, 19, 16, 87, 79, 0, 21, 66, 58, 45]]
    (values,) = unpack_inputs(compute_connection_inputs(records))
    assert dict(zip(CONNECTION_FEATURES, values, strict=True)) == pytest.approx(
        {
            "open_time": 2,
            "messages": 4,
            "sent_packets": 5,  # up to the first FIN
            "sent_bytes": 300,
            "sent_size_mean": 150,
            "sent_size_std": 50,
            "received_packets": 3,
            "received_bytes": 1800,
            "received_size_mean": 900,
            "received_size_std": 0,
        },
        rel=0.06,
    )


def test_the_idle_timeout_is_not_part_of_a_udp_exchange():
    later_packet = (1000, build_udp(("10.0.0.3", 50000), SERVER, 1))
    records = read_records([*build_udp_exchanges(1, 1), later_packet])[:1]
    assert records["stats"]["duration"] > 100e6
    (values,) = unpack_inputs(compute_connection_inputs(records))
    assert values == pytest.approx([0.2, 0, 1, 40, 40, 0, 1, 100, 100, 0], rel=0.06)


@pytest.mark.parametrize(
    "packets",
    [build_connection(0, CLIENT, SERVER, (40, -100) * 720, pause=5), build_udp_exchanges(720, 10)],
    ids=["tcp", "udp"],
)
def test_all_records_of_a_long_heartbeat_are_similar(packets):
    latent_means = load_default_bundle().encoder.encode(compute_connection_inputs(read_records(packets)))
    assert len(latent_means) > 10
    assert np.linalg.norm(latent_means - latent_means[-1], axis=1).max() < 2


def test_huge_totals_saturate():
    records = np.zeros(1, CONNECTION_RECORD)
    records["client_totals"] = (2**50, 2**62)
    assert compute_connection_inputs(records)[0, 2:4].tolist() == [255, 255]
    assert compute_connection_inputs(records[:0]).shape == (0, len(CONNECTION_FEATURES))


@pytest.mark.parametrize("is_plain", [False, True])
def test_an_upload_is_far_from_a_request_and_a_similar_request_is_near(is_plain):
    encoder = PLAIN_ENCODER if is_plain else load_default_bundle().encoder
    records = [
        read_records(build_connection(0, CLIENT, SERVER, messages))
        for messages in ((200, -900), (230, -800), (*[1400] * 500, -900))
    ]
    request, similar_request, upload = encoder.encode(compute_connection_inputs(np.concatenate(records)))
    assert len(request) == encoder.latent_size
    assert np.linalg.norm(similar_request - request) < 1
    assert np.linalg.norm(upload - request) > 8
