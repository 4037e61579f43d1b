"""Finds the two packages and compiles the hot path. The metadata is in setup.cfg."""

import multiprocessing
import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_namespace_packages, setup

CPUS = len(os.sched_getaffinity(0))
# Ours comes last on the compiler's command line, so it would overrule a level that the builder has chosen.
LEVEL = [] if any(flag.startswith("-O") for flag in os.environ.get("CFLAGS", "").split()) else ["-O3"]
FLAGS = [*LEVEL, "-fno-plt", "-g0"]


def extensions() -> list[Extension]:
    """Every .pyx, and every .py that has a .pxd beside it."""
    root = Path("greenpool")
    typed = [path.with_suffix(".py") for path in root.rglob("*.pxd")]
    sources = sorted([*root.rglob("*.pyx"), *filter(Path.exists, typed)])
    return [Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=FLAGS) for path in sources]


setup(
    packages=find_namespace_packages(include=["greenpool", "greenpool.*"]) + find_namespace_packages("watchdog"),
    package_dir={"greenpool": "greenpool", "greenpool_watchdog": "watchdog/greenpool_watchdog"},
    ext_modules=cythonize(
        extensions(),
        build_dir="build/cython",
        # Cython's processes would run this file again, unless they are forks.
        nthreads=CPUS if multiprocessing.get_start_method() == "fork" else 0,
        # The .pxd files hold the C types; the annotations are for mypy.
        compiler_directives={"language_level": 3, "annotation_typing": False, "binding": False},
    ),
    options={"build_ext": {"parallel": CPUS}},
)
