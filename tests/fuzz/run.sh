#!/bin/sh
# Usage: tests/fuzz/run.sh WORK_DIRECTORY TARGET [LIBFUZZER-OPTION...]
# TARGET is parser, decoder, arp, neighbor, echo, dhcp, dhcpv6, dns or mdns.
# Fuzzes the build of build.sh. The corpus is in WORK_DIRECTORY/TARGET, and crashes are saved beside it.
set -eu
work=$(realpath "$1") target=$2
shift 2
cd "$(dirname "$0")/.."
python=../.venv/bin/python
export OPENBLAS_NUM_THREADS=1

"$python" -m fuzz.seeds "$target" "$work/$target"
exec env PYTHONPATH="$work/source/agent:$work/tools" LD_PRELOAD="$work/tools/asan_with_fuzzer.so" \
    PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32:malloc_context_size=0 \
    "$python" -m fuzz.harness "$target" -artifact_prefix="$work/$target-" -max_total_time=1200 \
    -max_len=2048 -use_value_profile=1 -timeout=10 -malloc_limit_mb=64 -rss_limit_mb=1024 \
    -print_final_stats=1 "$@" "$work/$target"
