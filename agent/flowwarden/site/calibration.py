"""The stored calibration, and the anomaly thresholds that it gives any bundle.

Anomaly scores are specific to one model. So the calibration stores a sample of the site's model inputs,
and each bundle's thresholds are computed from that sample when the bundle is loaded.
"""

import gzip
import logging
import zlib
from dataclasses import replace
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, field

from flowwarden.common.atomic_write import write_atomically
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.versioned_json import decode_versioned_json
from flowwarden.models.hybrid import HybridModel
from flowwarden.models.preprocessing import compute_flow_inputs
from flowwarden.models.sequence_features import SEQUENCE_LENGTH
from flowwarden.models.spec import ModelName
from flowwarden.schema.arrays import Values
from flowwarden.schema.findings import Endpoints

CALIBRATION_FORMAT = 1
CALIBRATION_FILE_NAME = "calibration.json.gz"
MIN_SAMPLE_ROWS = 100
# Both limits are well above what `calibrate` writes. They bound the daemon's memory use.
MAX_JSON_BYTES = 16 * 2**20
MAX_SAMPLE_STEPS = 2**14

type ClientService = tuple[str, str, int, int]
"""Client, server, port and protocol."""

_log = logging.getLogger(__name__)


def get_client_service(endpoints: Endpoints) -> ClientService:
    return str(endpoints.source), str(endpoints.destination), endpoints.destination_port, endpoints.protocol


class InputSample(msgspec.Struct):
    """Little-endian float32, shaped (rows, steps, columns)."""

    columns: Annotated[list[str], Meta(min_length=1)]
    steps: Annotated[int, Meta(ge=1, le=MAX_SAMPLE_STEPS)]
    data: bytes

    def get_values(self) -> Values:
        return np.frombuffer(self.data, "<f4").reshape(-1, self.steps, len(self.columns))


class Calibration(msgspec.Struct, kw_only=True):
    format: int = CALIBRATION_FORMAT
    created_at: str = field(name="made")
    duration_seconds: Annotated[float, Meta(ge=0)] = field(name="seconds")
    flow_count: Annotated[int, Meta(ge=0)] = field(name="flows")
    target_anomaly_rate: Annotated[float, Meta(gt=0, le=0.5)] = field(name="budget")
    known_services: list[ClientService] = field(name="routine")
    samples: dict[ModelName, InputSample]

    def calibrate_model(self, name: ModelName, model: HybridModel) -> HybridModel:
        """Return `model` with this site's anomaly threshold, or unchanged if the sample does not suit it."""
        sample, spec = self.samples.get(name), model.spec
        if (
            not sample
            or sample.steps != spec.steps
            or len(rows := sample.get_values()) < MIN_SAMPLE_ROWS
            or not set(spec.inputs) <= set(sample.columns)
        ):
            return model
        if name == "flow":
            columns = dict(zip(sample.columns, rows[:, 0].T, strict=True))
            values = compute_flow_inputs(columns.__getitem__, spec.inputs, spec.normalize_lengths)
        else:
            values = rows[:, :, [sample.columns.index(column) for column in spec.inputs]]
        threshold = float(np.quantile(model.compute_anomaly(values), 1 - self.target_anomaly_rate))
        if not threshold > 0:  # every flow would be anomalous
            message = "%s gives the %s model the anomaly threshold %s; using the bundle's"
            _log.warning(message, CALIBRATION_FILE_NAME, name, threshold)
            return model
        return replace(model, spec=msgspec.structs.replace(spec, anomaly_threshold=threshold))


def save_calibration(calibration: Calibration, state_dir: Path) -> Path:
    path = state_dir / CALIBRATION_FILE_NAME
    write_atomically(path, gzip.compress(msgspec.json.encode(calibration)), 0o640)
    return path


def load_calibration(state_dir: Path) -> Calibration | None:
    path = state_dir / CALIBRATION_FILE_NAME
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_JSON_BYTES + 1)
        if len(content) > MAX_JSON_BYTES:
            raise ValueError(f"it decompresses to more than {MAX_JSON_BYTES >> 20} MiB")
        calibration = decode_versioned_json(content, Calibration, CALIBRATION_FORMAT, path)
        _validate_calibration(calibration)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise FlowwardenError(f"cannot use {path}: {error}; delete it, or calibrate again") from error
    return calibration


def _validate_calibration(calibration: Calibration) -> None:
    """Raise ValueError for invalid values that the field annotations cannot exclude."""
    datetime.fromisoformat(calibration.created_at)
    for client, server, port, protocol in calibration.known_services:
        ip_address(client)
        ip_address(server)
        if not (0 <= port < 2**16 and 0 <= protocol < 2**8):
            raise ValueError(f"`routine` has the invalid entry {[client, server, port, protocol]}")
    for name, sample in calibration.samples.items():
        _validate_sample(name, sample)


def _validate_sample(name: ModelName, sample: InputSample) -> None:
    rows, expected_steps = sample.get_values(), 1 if name == "flow" else SEQUENCE_LENGTH
    if sample.steps != expected_steps:
        raise ValueError(f"`samples.{name}.steps` is {sample.steps}, expected {expected_steps}")
    if len(rows) * sample.steps > MAX_SAMPLE_STEPS:
        raise ValueError(f"`samples.{name}` has more than {MAX_SAMPLE_STEPS // sample.steps} rows")
    if not np.isfinite(rows).all():
        raise ValueError(f"`samples.{name}.data` contains NaN or infinity")
    if name == "flow":
        columns = dict(zip(sample.columns, rows[:1, 0].T, strict=True))
        try:  # normalized lengths are computed from other columns
            compute_flow_inputs(columns.__getitem__, sample.columns, normalize_lengths=True)
        except KeyError as error:
            raise ValueError(f"`samples.flow.columns` lacks {error}") from error
