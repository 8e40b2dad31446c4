"""The site that `make docs` builds."""

import re
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.installed


@pytest.fixture(scope="module")
def built(root, tmp_path_factory):
    """The site of a manual with two broken links, and how its build ended."""
    copy = tmp_path_factory.mktemp("manual")
    for name in "docs", "scripts", "examples", "notebooks", "conf", "src":
        shutil.copytree(root / name, copy / name)
    for name in "mkdocs.yml", "README.md", "CHANGELOG.md":
        shutil.copy(root / name, copy)
    with (copy / "README.md").open("a") as page:
        page.write("\n[A page](docs/no-page.md) and [an anchor](docs/runs.md#no-anchor)\n")
    command = [sys.executable, "-m", "mkdocs", "build"]
    return copy / "site", subprocess.run(command, cwd=copy, capture_output=True, text=True)


def test_a_broken_link_or_anchor_fails_the_build(built):
    _, done = built
    assert done.returncode != 0
    page, anchor = [line for line in done.stderr.splitlines() if line.startswith("WARNING")]
    assert "no-page.md" in page
    assert "#no-anchor" in anchor


def test_the_site_loads_nothing_from_other_hosts(built):
    site, _ = built
    loads = r"""(?:\bsrc=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//[^"')\s]*"""
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert site / "index.html" in files
    assert [found for path in files for found in re.findall(loads, path.read_text())] == []


def test_the_references_have_every_public_name_and_flag(built, root):
    site, _ = built
    commands = (site / "commands.html").read_text()
    for line in (root / "tests/promises/public.txt").read_text().splitlines():
        if line.startswith("holdover "):
            _, name, *flags = line.split()
            section = commands.split(f'id="holdover-{name}"')[1].split("<h2")[0]
            assert [flag for flag in flags if flag not in section] == []
        elif line.startswith("holdover.") and "(" in line:
            *_, module, name = line.partition("(")[0].split(".")
            assert f'id="{name}"' in (site / "api" / f"{module}.html").read_text()
