"""The site that `make docs` builds."""

import html
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mkdocs")
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("site")]

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder


def public_modules():
    for file in sorted((ROOT / "berus").rglob("*.py")):
        if re.search(r"^__all__\b", file.read_text("utf-8"), re.MULTILINE):
            name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
            yield importlib.import_module(name.removesuffix(".__init__"))


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def follow(page, label):
    """The page and the anchor to which the link with this code as its label leads."""
    link = rf'href="([^"#]*)#?([^"]*)"[^>]*><code>{re.escape(label)}</code></a>'
    match = re.search(link, page.read_text("utf-8"))
    assert match, f"{page.name} has no link to {label}"
    return page.parent / (match[1] or page.name), match[2]


def test_the_reference_has_every_public_name(site):
    found = set()
    for module in public_modules():
        index = site / f"reference/{module.__name__}.html"
        for name in module.__all__:
            value = getattr(module, name)
            if getattr(value, "__module__", "").startswith("dm_env"):
                assert f"{value.__module__}.{name}" in index.read_text("utf-8")
                continue
            page, anchor = follow(index, name)
            if inspect.ismodule(value):
                assert page.stem == value.__name__
                assert page.exists()
            else:
                assert anchor.endswith(f".{name}")
                assert f'<h2 id="{anchor}"' in page.read_text("utf-8")
            found.add(anchor)
    assert {"berus.adders.BaseAdder", "berus.agents.dqn.DQN", "berus.config.Count"} <= found


def test_a_config_shows_its_inherited_options_with_their_docstrings(site):
    page = (site / "reference/berus.agents.dqn.html").read_text("utf-8")
    _, _, entry = page.partition('id="berus.agents.dqn.DQNConfig.n_step"')
    assert "bootstrapping" in entry.partition("<h3")[0]


def test_the_home_page_is_the_readme(site):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    home = (site / "index.html").read_text("utf-8")
    assert code in text_of(home)
    assert 'href="docs/' not in home


def test_a_link_to_an_example_shows_its_source(site):
    page, _ = follow(site / "adders.html", "examples/hindsight.py")
    assert (ROOT / "examples/hindsight.py").read_text("utf-8") in text_of(page.read_text("utf-8"))


def test_nothing_is_loaded_from_another_host(site):
    remote = r"""(?:<link\b[^>]*href=|\bsrc=|url\(|@import )["']?(?:https?:)?//[^ "')]*"""
    for file in [*site.rglob("*.html"), *site.rglob("*.css")]:
        assert re.findall(remote, file.read_text("utf-8")) == [], file
