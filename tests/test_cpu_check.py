"""Both commands on emulated x86 CPUs below and at their minimum x86-64 level."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flowwarden.common.resources import DEFAULT_BUNDLE

EMULATOR = shutil.which("qemu-x86_64-static") or shutil.which("qemu-x86_64")

pytestmark = pytest.mark.skipif(
    os.uname().machine != "x86_64" or not EMULATOR, reason="needs an x86-64 host with qemu-user-static"
)


def run_on_cpu(cpu_model, program, *arguments):
    command = [EMULATOR, "-cpu", cpu_model, sys.executable, Path(sys.executable).with_name(program)]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("cpu_model", "program", "subcommand", "expected_level", "expected_features"),
    [
        ("qemu64", "flowwarden", "demo", 2, "SSSE3, SSE4.1, SSE4.2, POPCNT"),
        ("Nehalem,-cx16,-lahf-lm", "flowwarden", "demo", 2, "CMPXCHG16B, LAHF"),
        ("Nehalem", "flowwarden-trainer", "train", 3, "AVX, AVX2, BMI1, BMI2, F16C, FMA, LZCNT, MOVBE"),
    ],
)
def test_an_older_cpu_is_rejected(cpu_model, program, subcommand, expected_level, expected_features):
    process = run_on_cpu(cpu_model, program, subcommand)
    assert process.returncode == 1
    assert process.stderr.startswith(f"{program}: unsupported CPU: x86-64-v{expected_level} is required")
    assert f"lacks {expected_features}." in process.stderr


def test_the_demo_runs_on_the_oldest_x86_64_v2_cpu():
    process = run_on_cpu("Nehalem", "flowwarden", "demo")
    assert process.returncode == 0, process.stderr
    assert "1 scan" in process.stdout + process.stderr


def test_publish_runs_on_the_oldest_x86_64_v2_cpu(tmp_path):
    arguments = ["publish", DEFAULT_BUNDLE, tmp_path / "repository", "--keys", tmp_path / "keys"]
    process = run_on_cpu("Nehalem", "flowwarden-trainer", *arguments)
    assert process.returncode == 0, process.stderr


def test_the_trainer_accepts_the_oldest_x86_64_v3_cpu():
    process = run_on_cpu("Haswell", "flowwarden-trainer", "--version")
    assert process.returncode == 0, process.stderr
