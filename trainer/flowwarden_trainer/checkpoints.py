"""Run and time pipeline stages, and checkpoint their results so that an interrupted run resumes."""

import logging
import pickle
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from flowwarden import __version__
from flowwarden.common.atomic_write import write_atomically

log = logging.getLogger(__name__)

# Keras and CTGAN seed global random generators, which the threads of a Dask worker share.
_GLOBAL_RNG_LOCK = threading.RLock()


class CheckpointCache:
    """A result is stored under a hash of its call, so changed data or settings cause a cache miss.

    If `directory` is None, nothing is stored. The results are pickles, so the directory has mode 0700.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        log.info("%s ...", stage)
        start_time = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start_time
        log.info("%s took %.1f s", stage, time.perf_counter() - start_time)

    def run_stage[Result](self, stage: str, function: Callable[..., Result], *arguments: Any) -> Result:
        call = partial(function, *arguments)
        path = self._get_checkpoint_path(call)
        if path and path.exists():
            log.info("%s: resumed from an earlier run", stage)
            return _load_checkpoint(path, call)
        with self.time_stage(stage):
            return _save_checkpoint(path, call())

    def run_parallel[Key, Result](
        self, stage: str, calls: Mapping[Key, partial[Result]]
    ) -> dict[Key, Result]:
        """Run independent calls on joblib's current backend, and checkpoint each result as it arrives."""
        paths = {key: self._get_checkpoint_path(call) for key, call in calls.items()}
        results = {
            key: _load_checkpoint(path, calls[key]) for key, path in paths.items() if path and path.exists()
        }
        if results:
            log.info("%s: %d of %d resumed from an earlier run", stage, len(results), len(calls))
        if pending_calls := [
            joblib.delayed(_run_keyed_call)(key, calls[key]) for key in calls if key not in results
        ]:
            with self.time_stage(stage):
                parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1)
                for key, result in parallel(pending_calls):
                    results[key] = _save_checkpoint(paths[key], result)
                    log.info("%s: %d of %d done", stage, len(results), len(calls))
        return {key: results[key] for key in calls}

    def _get_checkpoint_path(self, call: partial[Any]) -> Path | None:
        if self._directory is None:
            return None
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        hashes = [joblib.hash(part) for part in (__version__, *call.args)]
        return self._directory / f"{call.func.__name__}-{joblib.hash(' '.join(hashes))}.pickle"


def _run_keyed_call[Key, Result](key: Key, call: Callable[[], Result]) -> tuple[Key, Result]:
    with _GLOBAL_RNG_LOCK, joblib.parallel_config("sequential"):
        return key, call()


def _load_checkpoint[Result](path: Path, _: Callable[[], Result]) -> Result:
    result: Result = pickle.loads(path.read_bytes())
    return result


def _save_checkpoint[Result](path: Path | None, result: Result) -> Result:
    if path:
        write_atomically(path, pickle.dumps(result), mode=0o600)
    return result
