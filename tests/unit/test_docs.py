"""The docs' links lead somewhere, and their configuration samples are ones that `greenpool check` accepts."""

import re
import textwrap
from pathlib import Path

import pytest

from greenpool.cli.main import main
from greenpool.config import Paths, load

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PACKAGED = (ROOT / "debian/etc/pgpool.conf").read_text()

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
HERE_DOCUMENT = re.compile(r"^cat >>? /etc/\w+/(\w+\.conf) <<'END'\n(.*?)^END$", re.MULTILINE | re.DOTALL)

# What a sample takes from its host, and a test must take from its own folder.
LOCAL = """
pid_file_name = 'pid'
work_dir = '.'
log_directory = '.'
unix_socket_directories = '/tmp'
pcp_socket_dir = '/tmp'
wd_authkey = 'the operator makes one'
ssl = off
"""


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def samples(page):
    """Each as (file name, text): what the page's commands write under /etc, and its `ini` blocks."""
    for _, language, block in FENCE.findall(page.read_text()):
        block = textwrap.dedent(block)
        if language == "sh":
            yield from HERE_DOCUMENT.findall(block)
        elif named := re.match(r"# (\w+\.conf)\n", block):
            yield named[1], block
        elif language == "ini" and not block.startswith(("[Service]", "; pgbouncer.ini")):
            yield "pgpool.conf", block


def after(*guides):
    """The package's pgpool.conf, once the first sample of each of these guides has been added to it."""
    return PACKAGED + "".join(next(samples(ROOT / f"docs/{guide}.md"))[1] for guide in guides)


def write_files(folder, pgpool_conf):
    (folder / "pgpool.conf").write_text(pgpool_conf)
    (folder / "pgpool_node_id").write_text("1\n")
    (folder / "pool_hba.conf").write_text((ROOT / "debian/etc/pool_hba.conf").read_text())
    (folder / "local.conf").touch()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    index = prose(ROOT / "README.md").partition("## Documentation")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in index] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [pytest.param(*sample, id=f"{page.stem}-{n}") for page in PAGES for n, sample in enumerate(samples(page), 1)],
)
def test_every_sample_passes_the_check_without_a_warning(tmp_path, capsys, monkeypatch, name, text):
    monkeypatch.setattr("greenpool.cli.check.is_emptied_at_boot", lambda _: False)  # the test's folder is in /tmp
    write_files(tmp_path, after("first-cluster", "failover") + "enable_pool_hba = on\n")
    with (tmp_path / name).open("a") as file:
        file.write(text)
    checked = tmp_path / (name if "include 'pgpool.conf'" in text else "pgpool.conf")
    checked.write_text(checked.read_text() + LOCAL)
    assert (main(["check", "-q", str(checked)]), *capsys.readouterr()) == (0, "", "")


def test_the_sample_for_three_hosts_is_what_the_guides_build(tmp_path):
    def settings(text):
        write_files(tmp_path, text + "wd_authkey = 'the operator makes one'\n")
        return load(Paths(tmp_path / "pgpool.conf")).settings

    sample = (ROOT / "etc/ha/pgpool.conf").read_text()
    edited = after("first-cluster", "failover", "watchdog").replace("max_retries = 2", "max_retries = 1")  # by sed
    assert settings(sample) == settings(edited)
