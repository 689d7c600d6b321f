"""What the porting page tells its readers to use exists."""

import functools
import re
from pathlib import Path

import pytest

import berus

PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text("utf-8")
DOTTED = sorted(set(re.findall(r"(?<![\w.])(?:berus|replay|agent)(?:\.(?!md\b)\w+)+", PAGE)))
PACKAGES = "adders agents loggers loops losses networks replay specs testing types wrappers"
NOT_OURS = {"CriticMultiplexer", "TanhToSpec"}


@pytest.mark.parametrize("name", DOTTED)
def test_a_dotted_name_exists(name):
    first, *rest = name.split(".")
    roots = {"berus": berus, "replay": berus.replay.Replay, "agent": berus.agents.DefinedAgent}
    functools.reduce(getattr, rest, roots[first])


def test_the_classes_in_the_tables_exist():
    """A table's first column has Acme's names, and the others have those of berus."""
    cells = " ".join(re.findall(r"^\|[^|]*\|(.*)", PAGE, re.MULTILINE))
    classes = set(re.findall(r"`([A-Z]\w+)[`(]", cells))
    public = {name for package in PACKAGES.split() for name in getattr(berus, package).__all__}
    assert len(classes) > 20
    assert classes - public == NOT_OURS


def test_the_names_listed_after_a_package_are_in_it():
    listings = re.findall(
        r"\| `berus\.(\w+)`, (?:with other \w+:|which has) (.*?)(?:\. | \|)", PAGE
    )
    assert len(listings) == 3
    for package, text in listings:
        assert set(re.findall(r"`(\w+)`", text)) - NOT_OURS <= {*getattr(berus, package).__all__}
