"""The fuzzers' checks, run briefly and without instrumentation."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.seeds import SEEDS
from fuzz.targets import TARGETS
from sensor.sample_frames import MUTATIONS, mutate_bytes


@pytest.mark.parametrize("name", TARGETS)
@given(MUTATIONS, st.integers(0, 1000))
def test_mutated_seeds_pass_the_fuzzers_checks(name, mutations, length):
    stride = 1 + len(SEEDS[name]) // 32
    for seed in SEEDS[name][length % stride :: stride]:
        TARGETS[name](mutate_bytes(seed, mutations, len(seed) - length % len(seed)))
