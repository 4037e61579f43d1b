"""Compiles the hot path. The metadata is in setup.cfg."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup


def extensions() -> list[Extension]:
    """Every .pyx, and every .py that has a .pxd beside it."""
    root = Path("greenpool")
    typed = [path.with_suffix(".py") for path in root.rglob("*.pxd")]
    sources = sorted([*root.rglob("*.pyx"), *filter(Path.exists, typed)])
    return [
        Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=["-O2", "-g0"])
        for path in sources
    ]


setup(
    ext_modules=cythonize(
        extensions(),
        build_dir="build/cython",
        # The .pxd files hold the C types; the annotations are for mypy.
        compiler_directives={"language_level": 3, "annotation_typing": False, "binding": False},
    )
)
