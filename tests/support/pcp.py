"""Pgpool-II's own pcp_* programs."""

import os
import re
import shutil
import subprocess

import pytest

PATH = f"{os.environ.get('PATH', '')}:/usr/sbin"
USER, PASSWORD, HASH = "admin", "tulip42", "da44cb5558bdd7cbfa4917c1e7230931"

needs_tools = pytest.mark.skipif(not shutil.which("pcp_node_info", path=PATH), reason="needs the pgpool2 package")


def pcp_files(password=PASSWORD):
    return {"pcp.conf": f"# a comment\n\n{USER}:{HASH}\n", "pcppass": f"*:*:{USER}:{password}\n"}


def layout():
    """The pcp_node_info_layout that the installed programs read."""
    said = subprocess.run([shutil.which("pcp_node_info", path=PATH), "-V"], capture_output=True, text=True)
    return "4.3" if tuple(map(int, re.findall(r"\d+", said.stdout + said.stderr)[:2])) < (4, 4) else "4.4"


def pcp(instance, tool, *arguments, host=None):
    """What it prints, on either stream. Its exit status says little: those of 4.3 exit 0 after the server's error."""
    place = ["-w", "-U", USER, "-h", host or instance.host, "-p", instance.pcp_port]
    done = subprocess.run(
        [shutil.which(f"pcp_{tool}", path=PATH), *map(str, [*place, *arguments])],
        env={"PCPPASSFILE": str(instance.directory / "pcppass"), "TZ": "UTC"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    return done.stdout
