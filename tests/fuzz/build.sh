#!/bin/sh
# Usage: tests/fuzz/build.sh WORK_DIRECTORY
# Installs atheris, and builds the sensor with coverage and AddressSanitizer, in WORK_DIRECTORY.
set -eu
mkdir -p "$1"
work=$(realpath "$1")
cd "$(dirname "$0")/../.."
python=$PWD/.venv/bin/python

[ -d "$work/tools" ] || "$python" -m pip install --quiet --target "$work/tools" atheris
rm -rf "$work/source"
mkdir "$work/source"
# No target reaches the detectors or the site's state, and they would take half of the time to build.
tar -c --exclude='*.so' --exclude=agent/flowwarden/detectors --exclude=agent/flowwarden/site \
    setup.py pyproject.toml README.md agent trainer models firmware_configs packaging | tar -x -C "$work/source"
cd "$work/source"
CC=clang LDSHARED="clang -shared" CFLAGS="-O1 -fwrapv -w -fsanitize=address,fuzzer-no-link" \
    "$python" setup.py --quiet build_ext --inplace
