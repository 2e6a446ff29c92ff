"""Compile the modules that import `cython` or have a .pxd file. They run for each packet or event."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

SENSOR_DIRECTORY = Path("agent/flowwarden")
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": True,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "infer_types": True,
    # Pickling and introspection are of no use here, and cost memory in every module.
    "auto_pickle": False,
    "binding": False,
}
# Keys are hashed as words, which strict aliasing forbids. Vectorized, that hash is slower.
COMPILER_FLAGS = ["-O3", "-g0", "-fno-plt", "-fno-strict-aliasing", "-fno-tree-vectorize"]
# Cython's error paths make a function look too large to inline, though they never run.
COMPILER_FLAGS += ["--param=max-inline-insns-single=800"]
# Cython's support code is built once here, and not into every module.
SHARED_UTILITY_MODULE = "flowwarden._cython"


def is_compiled(path: Path) -> bool:
    return path.with_suffix(".pxd").exists() or bool(re.search(r"^import cython$", path.read_text(), re.M))


extensions = [
    Extension(".".join(path.with_suffix("").parts[1:]), [str(path)], extra_compile_args=COMPILER_FLAGS)
    for path in sorted(SENSOR_DIRECTORY.rglob("*.py"))
    if is_compiled(path)
]

setup(
    packages=[*find_packages("agent"), *find_packages("trainer")],
    package_dir={"flowwarden": "agent/flowwarden", "flowwarden_trainer": "trainer/flowwarden_trainer"},
    include_package_data=False,
    package_data={
        "": ["*.*"],
        "flowwarden": ["data/*.gz", "data/*/*", "*/templates/*", "*/static/*"],
    },
    options={"build_ext": {"parallel": os.process_cpu_count()}},
    ext_modules=cythonize(
        [
            *extensions,
            Extension(SHARED_UTILITY_MODULE, ["build/_cython.c"], extra_compile_args=["-O2", "-g0"]),
        ],
        build_dir="build",
        include_path=["agent"],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED_UTILITY_MODULE,
    ),
)
