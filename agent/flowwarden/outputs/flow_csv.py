"""Flows as CSV, with the header of CICFlowMeter 3.0."""

import csv
import io
import socket
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from flowwarden.common.text import escape_csv_formula
from flowwarden.common.time_units import SECOND_US
from flowwarden.flows.cic_features import COLUMNS, create_column_getter
from flowwarden.models.flow_scoring import score_flows
from flowwarden.models.hybrid import VERDICT_NAMES, HybridModel, Verdict
from flowwarden.outputs.number_format import format_csv_rows
from flowwarden.schema.arrays import Records

_IDENTIFIER_COLUMNS = ("Flow ID", "Src IP", "Src Port", "Dst IP", "Dst Port", "Protocol", "Timestamp")
_STATISTIC_COLUMNS = COLUMNS[3:]
_SCORE_COLUMNS = ("Class", "Confidence", "Anomaly", "Verdict")
_IPV4_MAPPED_PREFIX = bytes(10) + b"\xff\xff"
_TO_SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))


def format_header(with_scores: bool) -> bytes:
    columns = (*_IDENTIFIER_COLUMNS, *_STATISTIC_COLUMNS, "Label", *(_SCORE_COLUMNS if with_scores else ()))
    return ",".join(columns).encode() + b"\n"


def format_flows(flows: Records, get_wall_time: Callable[[int], int], model: HybridModel | None) -> bytes:
    get_column = create_column_getter(flows)
    statistics = format_csv_rows(np.array([get_column(name) for name in _STATISTIC_COLUMNS], np.float64).T)
    scores = _format_scores(flows, model) if model else [b""] * len(flows)
    rows = zip(_format_identifiers(flows, get_wall_time), statistics, scores, strict=True)
    return b"".join([b"%b,%b,No Label%b\n" % row for row in rows])


def _format_identifiers(flows: Records, get_wall_time: Callable[[int], int]) -> list[bytes]:
    @cache
    def format_address(packed: bytes) -> tuple[bytes, bytes]:
        """Also return a sort key: a Flow ID starts with the address that is smaller as signed bytes."""
        is_ipv4 = packed.startswith(_IPV4_MAPPED_PREFIX)
        text = socket.inet_ntoa(packed[12:]) if is_ipv4 else socket.inet_ntop(socket.AF_INET6, packed)
        return packed.translate(_TO_SIGNED_ORDER), text.encode()

    @cache
    def format_time(seconds: int) -> bytes:
        return time.strftime("%d/%m/%Y %H:%M:%S", time.gmtime(seconds)).encode()

    key = flows["key"]
    addresses = (
        map(format_address, key[name].astype(">u8, >u8").view("V16").tolist())
        for name in ("source", "destination")
    )
    numbers = (
        format_csv_rows(key[name][:, None].astype(float))
        for name in ("source_port", "destination_port", "protocol")
    )
    starts = map(format_time, [get_wall_time(start) // SECOND_US for start in flows["start"].tolist()])
    identifiers = []
    for (src_order, src), (dst_order, dst), src_port, dst_port, protocol, start in zip(
        *addresses, *numbers, starts, strict=True
    ):
        if src_order <= dst_order:
            flow_id = b"-".join((src, dst, src_port, dst_port, protocol))
        else:
            flow_id = b"-".join((dst, src, dst_port, src_port, protocol))
        identifiers.append(b",".join((flow_id, src, src_port, dst, dst_port, protocol, start)))
    return identifiers


def _format_scores(flows: Records, model: HybridModel) -> list[bytes]:
    indexes, _, scores = score_flows(model, flows)
    classes = [_format_text_cell(name) for name in model.spec.classes]
    verdicts = [VERDICT_NAMES[verdict].encode() for verdict in Verdict]
    confidence = scores.confidence.astype(np.float64).round(6)
    numbers = format_csv_rows(np.stack([confidence, scores.anomaly_score], axis=1))
    cells = [b",,,,unscored"] * len(flows)
    for index, class_index, number, verdict in zip(
        indexes.tolist(), scores.class_index.tolist(), numbers, scores.verdict.tolist(), strict=True
    ):
        cells[index] = b",%b,%b,%b" % (classes[class_index], number, verdicts[verdict])
    return cells


def _format_text_cell(text: str) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([escape_csv_formula(text)])
    return line.getvalue().encode()
