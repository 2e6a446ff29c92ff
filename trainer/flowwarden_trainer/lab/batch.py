"""Plans a set of runs, starts each in new namespaces, and adds the results to the dataset."""

import asyncio
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from flowwarden.common.errors import FlowwardenError
from flowwarden_trainer.lab.dataset import Dataset
from flowwarden_trainer.lab.hosts import PASSWORD, RUN_DIRECTORY, SERVER_NAME
from flowwarden_trainer.lab.run import Run
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.scenarios import SCENARIOS, Scenario
from flowwarden_trainer.lab.servers.ssh_ftp import SSH_KEY_TYPES

# However this process exits, the kernel kills a run's processes, which destroys its namespaces.
UNSHARE_COMMAND = (
    "nice -n 15 setpriv --pdeathsig KILL unshare --net --ipc --mount --pid --mount-proc --kill-child"
)
SETUP_TIMEOUT_SECONDS = 60


def select_scenarios(included: Sequence[str], excluded: Sequence[str]) -> list[Scenario]:
    """Filter the scenarios by name, tool, kind or family. An empty `included` selects all."""
    selectors = {s.name: {s.name, s.tool, s.spec.kind, s.spec.family} for s in SCENARIOS.values()}
    if unknown := {*included, *excluded}.difference(*selectors.values()):
        raise FlowwardenError(
            f"Unknown scenario, tool, kind or family: {', '.join(sorted(unknown))}. `--list` shows them all."
        )
    return [
        SCENARIOS[name]
        for name, tags in selectors.items()
        if (not included or tags.intersection(included)) and tags.isdisjoint(excluded)
    ]


def plan_runs(
    scenarios: Sequence[Scenario], seed: int, run_count_scale: float, limit_scale: float, max_seconds: float
) -> list[Run]:
    """Return the runs in random order, so that CPU load is not correlated with the label."""
    runs = [
        Run(scenario.name, seed + index, limit_scale, max_seconds)
        for scenario in scenarios
        for index in range(math.ceil(scenario.run_count * run_count_scale))
    ]
    rng = ScenarioRandom(seed)
    # Runs with a long time limit are biased towards the start, which shortens the whole batch.
    return sorted(runs, key=lambda run: rng.random() * (700 - SCENARIOS[run.scenario_name].spec.max_seconds))


class BatchRecorder:
    def __init__(self, output_directory: Path, set_name: str, servers_directory: Path | None) -> None:
        if not re.fullmatch(r"\w[\w-]*", set_name):
            raise FlowwardenError(f"Invalid --set name {set_name!r}. Use letters, digits and hyphens.")
        self.failure_count = 0
        self._dataset, self._set_name = Dataset(output_directory), set_name
        self._recorded_names = self._dataset.read_capture_names()
        # Nothing is inherited from the caller, so a proxy variable cannot redirect a tool.
        server_paths = (
            [str(servers_directory.resolve() / name) for name in ("usr/sbin", "usr/bin")]
            if servers_directory
            else []
        )
        self._environment = {
            "PATH": os.pathsep.join([*server_paths, "/usr/sbin:/usr/bin:/sbin:/bin"]),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
            "HOME": str(RUN_DIRECTORY),
        }

    def record_runs(self, runs: Sequence[Run], max_jobs: int, start_interval: float) -> None:
        """Record the `runs` that have no label yet: one every `start_interval` seconds, up to `max_jobs`."""
        if os.geteuid() != 0:
            raise FlowwardenError("The lab creates network namespaces, which needs root. Run it with sudo.")
        for program in ("setpriv", "unshare", "ip", "openssl", "ssh-keygen"):
            if not shutil.which(program, path=self._environment["PATH"]):
                raise FlowwardenError(
                    f"The lab needs `{program}`. docs/lab.md lists the packages to install."
                )
        with tempfile.TemporaryDirectory(prefix="flowwarden-lab-") as name:
            temporary_directory = Path(name)
            _generate_keys(temporary_directory / "keys")
            pending_runs = [run for run in runs if self._get_capture_name(run) not in self._recorded_names]
            asyncio.run(self._schedule_runs(pending_runs, temporary_directory, max_jobs, start_interval))

    async def _schedule_runs(
        self, runs: Sequence[Run], temporary_directory: Path, max_jobs: int, start_interval: float
    ) -> None:
        semaphore = asyncio.Semaphore(max_jobs)
        async with asyncio.TaskGroup() as tasks:
            for run in runs:
                await semaphore.acquire()
                task = tasks.create_task(self._record_run(run, temporary_directory))
                task.add_done_callback(lambda _: semaphore.release())
                await asyncio.sleep(start_interval)

    async def _record_run(self, run: Run, temporary_directory: Path) -> None:
        capture_name = self._get_capture_name(run)
        staged_path = temporary_directory / Path(capture_name).name
        try:
            self._dataset.check_path_unused(capture_name)
            (self._dataset.directory / capture_name).parent.mkdir(parents=True, exist_ok=True)
            label = await self._run_in_namespaces(run, temporary_directory / "keys", staged_path)
            is_added = self._dataset.add_capture(capture_name, staged_path.read_bytes(), label)
        except (OSError, FlowwardenError) as error:
            self.failure_count += 1
            print(f"{capture_name} failed: {error}", file=sys.stderr, flush=True)
        else:
            result = f"{label['flows']} flows" if is_added else "already recorded by another command"
            print(f"{capture_name}: {result}", flush=True)
        finally:
            staged_path.unlink(missing_ok=True)

    async def _run_in_namespaces(self, run: Run, key_directory: Path, output_path: Path) -> dict[str, str]:
        """Call `record_run` in a child process, and return the label."""
        spec = SCENARIOS[run.scenario_name].spec
        timeout = spec.max_seconds + spec.grace_seconds + SETUP_TIMEOUT_SECONDS
        process = await asyncio.create_subprocess_exec(
            *UNSHARE_COMMAND.split(),
            *(sys.executable, "-m", Run.__module__, json.dumps(asdict(run)), key_directory, output_path),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self._environment,
            process_group=0,  # only this process receives Ctrl-C, and it then kills the runs
        )
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(), timeout)
        except TimeoutError:
            raise FlowwardenError(f"the run timed out after {timeout} s") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise FlowwardenError(stderr.decode(errors="replace").strip())
        label: dict[str, str] = json.loads(stdout)
        return label

    def _get_capture_name(self, run: Run) -> str:
        category = "benign" if SCENARIOS[run.scenario_name].spec.kind == "benign" else "attack"
        return f"{self._set_name}/{category}/{run.scenario_name}_{run.seed}.pcap.gz"


def _generate_keys(key_directory: Path) -> None:
    """Generate temporary credentials once for all runs, because RSA key generation is slow."""
    key_directory.mkdir()
    openssl_req = f"openssl req -x509 -nodes -subj /CN={SERVER_NAME}"
    commands = [
        *(f"ssh-keygen -q -N '' -t {key_type} -f {key_type}" for key_type in SSH_KEY_TYPES),
        f"{openssl_req} -newkey rsa:2048 -keyout tls-rsa.key -out tls-rsa.crt",
        f"{openssl_req} -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout tls-ec.key -out tls-ec.crt",
        f"openssl passwd -6 {PASSWORD} > password",
    ]
    subprocess.run(" && ".join(commands), shell=True, cwd=key_directory, check=True, capture_output=True)
