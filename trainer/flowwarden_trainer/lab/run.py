"""Records one run, as PID 1 of new namespaces: when it exits, the kernel kills all of its processes."""

import json
import os
import re
import shutil
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from flowwarden_trainer.lab import hosts
from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.link_emulator import LinkEmulator, LinkParameters
from flowwarden_trainer.lab.processes import LOG_PATH
from flowwarden_trainer.lab.recorder import RecordingLimits
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.scenarios import SCENARIOS, ScenarioSpec

MIN_SUSTAINED_ATTEMPTS = 25


@dataclass(frozen=True)
class Run:
    scenario_name: str
    seed: int
    limit_scale: float  # multiplies the scenario's flow and packet limits
    max_seconds: float


def record_run(run: Run, key_directory: Path, output_path: Path) -> dict[str, str]:
    """Write the capture to `output_path` and return its label. Raise if the label fails verification."""
    scenario, rng = SCENARIOS[run.scenario_name], ScenarioRandom(f"{run.scenario_name} {run.seed}")
    spec, is_ipv6 = scenario.spec, scenario.supports_ipv6 and run.seed % 4 == 1
    client = hosts.Host.draw_random(rng, 1, is_ipv6, spec.client_count)
    server = hosts.Host.draw_random(rng, 2, is_ipv6, spec.server_count)
    link = LinkParameters.draw_random(rng)
    limits = RecordingLimits(
        max_flows=int(run.limit_scale * rng.draw_log_int(*spec.flow_limit_range)),
        max_packets=int(run.limit_scale * spec.max_packets),
        max_seconds=min(spec.max_seconds, run.max_seconds),
        grace_seconds=spec.grace_seconds,
    )

    hosts.mount_private_directories(key_directory, server)
    LOG_PATH.touch()
    tap_fds = hosts.create_network(client, server, link, rng)
    os.nice(-10)  # setup ran at low priority, so as not to disturb the timing of other runs
    capture_path = hosts.RUN_DIRECTORY / "capture"
    emulator = LinkEmulator(tap_fds, link, limits, rng.derive_generator(), capture_path)
    context = ScenarioContext(rng, link, client.addresses, server.addresses, emulator.limit_reached)
    errors: list[Exception] = []

    def generate_traffic() -> None:
        try:
            scenario.generate_traffic(context)
        except Exception as error:
            errors.append(error)
        emulator.clients_done.set()

    threading.Thread(target=generate_traffic, daemon=True).start()
    flow_count, start_time = emulator.wait_for_summary()
    if errors:
        raise errors[0]
    log_text = LOG_PATH.read_text(errors="replace")
    verify_label(spec, log_text, flow_count, time.time() - start_time)
    shutil.copyfile(capture_path, output_path)

    label = {"kind": spec.kind, "tool": scenario.tool, "seed": str(run.seed), "flows": str(flow_count)}
    if spec.kind == "benign":
        return label
    attempt_count = len(re.findall(spec.log_pattern, log_text)) if spec.reuses_connections else flow_count
    return label | {
        "family": spec.family,
        "attacker": client.addresses[0],
        "victim": "*" if spec.server_count > 1 else server.addresses[0],
        "size": "sustained" if attempt_count >= MIN_SUSTAINED_ATTEMPTS else "brief",
        "start": f"{start_time:.6f}",
    }


def verify_label(spec: ScenarioSpec, log_text: str, flow_count: int, duration_seconds: float) -> None:
    """Raise unless the run recorded a flow and `log_text` matches `spec.log_pattern` often enough."""
    if not flow_count:
        raise RuntimeError("no flow was recorded")
    match_count = len(re.findall(spec.log_pattern, log_text))
    required_count = max(spec.min_matches, spec.min_matches_per_second * duration_seconds)
    if match_count < required_count:
        raise RuntimeError(
            f"`{spec.log_pattern}` has {match_count} log matches, expected at least {required_count:.0f}"
        )


def main() -> None:
    run_json, key_directory, output_path = sys.argv[1:]
    os.environ.pop("PYTHONPATH", None)  # it would break tools that use the system's Python
    status = 0
    try:
        label = record_run(Run(**json.loads(run_json)), Path(key_directory), Path(output_path))
        print(json.dumps(label), flush=True)
    except Exception as error:
        log_tail = LOG_PATH.read_text(errors="replace")[-300:] if LOG_PATH.exists() else ""
        print(f"{type(error).__name__}: {error}; log tail: {log_tail!r}", file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # a normal exit would join the client threads that are still running


if __name__ == "__main__":
    main()
