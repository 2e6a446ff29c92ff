"""Measure the flow model's prediction cache: its hit rate, and the CPU time with and without it.

python benchmarks/prediction_cache.py CAPTURE...
"""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
from flowwarden.bundles.loader import load_bundle
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings


def analyze_capture(capture, use_cache):
    """Return the CPU seconds after start-up, the number of scored flows, and the number of cache misses."""
    bundle, batch_sizes = load_bundle(DEFAULT_BUNDLE), []
    model = bundle.models["flow"]

    def run_counted_vae(rows):
        batch_sizes.append(len(rows))
        return model.vae(rows)

    bundle.models["flow"] = replace(model, vae=run_counted_vae, use_cache=use_cache)
    sensor, start = Sensor(SensorConfig(bundle, Settings())), time.process_time()
    list(replay_captures([capture], sensor))
    return time.process_time() - start, sensor.get_counters()["flowwarden"]["flows_scored"], sum(batch_sizes)


print(f"{'':40} flows scored    hit rate   CPU s uncached")
for capture in map(Path, sys.argv[1:]):
    (seconds, scored_count, miss_count), (uncached_seconds, _, _) = (
        min(analyze_capture(capture, use_cache) for _ in range(3)) for use_cache in (True, False)
    )
    hit_rate = 1 - miss_count / max(scored_count, 1)
    print(f"{capture.name:40} {scored_count:12,} {hit_rate:11.0%} {seconds:7.2f} {uncached_seconds:8.2f}")
