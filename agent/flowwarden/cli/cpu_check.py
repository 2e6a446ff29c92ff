"""Reject an x86 CPU on which importing a library would raise SIGILL."""

import ctypes
import os
import sys

# Indexes into glibc's CPUID leaves and their registers, from <bits/platform/x86.h>.
_LEAF_1, _LEAF_7, _LEAF_80000001 = 0, 1, 2
_EBX, _ECX = 1, 2
# Each feature's x86-64 level, and its CPUID leaf, register and bit.
_FEATURES = {
    "SSE3": (2, _LEAF_1, _ECX, 0),
    "SSSE3": (2, _LEAF_1, _ECX, 9),
    "CMPXCHG16B": (2, _LEAF_1, _ECX, 13),
    "SSE4.1": (2, _LEAF_1, _ECX, 19),
    "SSE4.2": (2, _LEAF_1, _ECX, 20),
    "POPCNT": (2, _LEAF_1, _ECX, 23),
    "LAHF": (2, _LEAF_80000001, _ECX, 0),
    "AVX": (3, _LEAF_1, _ECX, 28),
    "AVX2": (3, _LEAF_7, _EBX, 5),
    "BMI1": (3, _LEAF_7, _EBX, 3),
    "BMI2": (3, _LEAF_7, _EBX, 8),
    "F16C": (3, _LEAF_1, _ECX, 29),
    "FMA": (3, _LEAF_1, _ECX, 12),
    "LZCNT": (3, _LEAF_80000001, _ECX, 5),
    "MOVBE": (3, _LEAF_1, _ECX, 22),
}


def require_supported_cpu(program: str, *, x86_64_level: int) -> None:
    """Exit with a message that lists the missing features, if the CPU is x86 and below `x86_64_level`."""
    if os.uname().machine != "x86_64":
        return
    # /proc/cpuinfo would describe the host's CPU under user-mode emulation.
    try:
        get_cpuid_leaf = ctypes.CDLL(None)["__x86_get_cpuid_feature_leaf"]
    except AttributeError:
        sys.exit(f"{program}: unsupported C library: glibc 2.34 or later is required")
    get_cpuid_leaf.restype = ctypes.POINTER(ctypes.c_uint32)
    missing_features = [
        name
        for name, (level, leaf, register, bit) in _FEATURES.items()
        if level <= x86_64_level and not get_cpuid_leaf(leaf)[register] >> bit & 1
    ]
    if missing_features:
        sys.exit(
            f"{program}: unsupported CPU: x86-64-v{x86_64_level} is required, and this CPU lacks "
            f"{', '.join(missing_features)}. In a virtual machine, set the CPU model to 'host'."
        )
