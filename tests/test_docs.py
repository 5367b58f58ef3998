"""The manual as a site."""

import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from sphinx.cmd.build import main as sphinx_build

import robustvit
import robustvit.strategies

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def make_docs(project, out):
    """Run the Makefile's own line in `project`, in this process, and give its exit code."""
    recipe = subprocess.run(["make", "--dry-run", "docs"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    _, *flags, _ = shlex.split(next(line for line in recipe.splitlines() if "sphinx-build" in line))
    with chdir(project):
        # That option rewrites our functions' signatures, which later tests in this process read.
        return sphinx_build([*flags, "--define=autodoc_preserve_defaults=0", str(out)])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    assert make_docs(ROOT, out) == 0
    return out


def test_the_site_loads_its_own_files_alone(site):
    loaded = set()
    for page in site.glob("*.html"):
        text = page.read_text(encoding="utf-8")
        loaded.update(re.findall(r'<(?:link[^>]* href|\w+[^>]* src)="([^"#]+)', text))
    assert any(address.endswith(".png") for address in loaded)
    assert [address for address in loaded if not (site / unquote(urlsplit(address).path)).is_file()] == []
    assert [address for address in loaded if urlsplit(address).netloc] == []
    styles = "".join(file.read_text(encoding="utf-8") for file in site.rglob("*.css"))
    assert not re.search(r"""(url\(|@import )['"]?(https?:)?//""", styles)


def test_the_api_reference_describes_every_public_name(site):
    page = BeautifulSoup((site / "api.html").read_text(encoding="utf-8"), "html.parser")
    described = {entry["id"] for entry in page.select("dt[id]") if entry.find_next_sibling("dd").text.strip()}
    public = {f"{module.__name__}.{name}" for module in (robustvit, robustvit.strategies) for name in module.__all__}
    assert public - described == set()


def test_a_dead_link_anchor_or_picture_fails_the_build(tmp_path, capsys):
    (docs := tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/conf.py", docs)
    (docs / "index.md").write_text((ROOT / "docs/index.md").read_text().partition("```{toctree}")[0])
    (docs / "page.md").write_text("---\norphan: true\n---\n# Page\n## `eps`, in 1/255\n[Here](#eps-in-1255)\n")
    (tmp_path / "README.md").write_text("# Front\n[There](docs/page.md#eps-in-1255)\n")
    assert make_docs(tmp_path, tmp_path / "site") == 0

    dead = {"README.md": "[a](docs/gone.md) [b](docs/page.md#moved)", "docs/page.md": "[c](#renamed) ![d](lost.png)"}
    for file, links in dead.items():
        (tmp_path / file).write_text((tmp_path / file).read_text() + links)
    assert make_docs(tmp_path, tmp_path / "site") == 1
    printed = capsys.readouterr().err
    assert [name for name in ("gone", "moved", "renamed", "lost.png") if name not in printed] == []
