"""The order in which test files are handed to pytest's processes, so that the CPUs have work from start to end."""

from pathlib import PurePath

WAITING = {"cluster", "fleet", "http", "runtime", "watchdog"}  # their tests spend much of their time on timers


def places(files):
    """A sort key for each file. Those that wait are mixed with those that compute, and brief ones fill the end."""
    groups = {}
    for file in sorted(set(files), key=lambda file: (PurePath(file).name, file)):
        path = PurePath(file)
        span = (1, 2) if "unit" in path.parts else (0, 0.8) if path.parent.name in WAITING else (0, 1)
        groups.setdefault(span, []).append(file)
    return {
        file: (start + (end - start) * index / len(group), file)
        for (start, end), group in groups.items()
        for index, file in enumerate(group)
    }
