"""Runs of code from a notebook, stored before berus's modules had their present names, resume."""

import json
import shutil
import sys
import warnings
from pathlib import Path

import pytest

import berus

ARCHIVE = Path(__file__).parents[1] / "data" / "notebook-runs.zip"
BOTH = pytest.mark.parametrize("version", [1, 2])
pytestmark = pytest.mark.long


@pytest.fixture
def notebook(tmp_path, monkeypatch, version):
    """Runs the notebook's cells after an edit, if any, and gives its `RUNS`."""
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path / f"version-{version}")

    def notebook(*edit):
        namespace, text = {"__name__": "__main__"}, (tmp_path / "notebook.py").read_text()
        exec(compile(text.replace(*edit) if edit else text, "cell", "exec"), namespace)
        return namespace["RUNS"]

    return notebook


def unchecked_hashes(run, count):
    """Runs it, and returns the warnings about hashes that cannot be checked."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(count)
    messages = [str(warning.message) for warning in caught]
    assert not [message for message in messages if "has changed" in message]
    return [message for message in messages if "cannot be checked" in message]


def record_of(folder):
    return json.loads(Path(folder, "run.json").read_text())


same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Stored by Python 3.11.")


@BOTH
@pytest.mark.parametrize(
    ("name", "unchecked"),
    [("subclass", "Pull"), pytest.param("option", "wrapper", marks=same_bytecode)],
)
def test_a_sweep_resumes_with_one_warning(notebook, results, name, unchecked):
    before = results(Path(name))
    [warning] = unchecked_hashes(notebook()[name], 2)
    assert f"hash of {unchecked} cannot" in warning
    assert before.items() < results(Path(name)).items()
    assert unchecked_hashes(notebook()[name], 2) == []


@pytest.mark.parametrize("version", [2])
def test_once_resumed_it_notices_edits_again(notebook):
    unchecked_hashes(notebook()["subclass"], 1)
    with pytest.raises(berus.UsageError, match="has changed"):
        notebook("RATE = 0.01", "RATE = 0.02")["subclass"](2)


@BOTH
@same_bytecode
def test_code_that_holds_only_a_module_of_berus_is_checked_exactly(notebook):
    with pytest.raises(berus.UsageError, match="has changed"):
        notebook("RATE = 0.01", "RATE = 0.02")["module"](2)
    assert unchecked_hashes(notebook()["module"], 2) == []


@pytest.mark.parametrize(("version", "name"), [(1, "training"), (2, "plain")])
def test_training_resumes(notebook, name):
    """The finished run comes first, which an edited agent could not resume."""
    [warning] = unchecked_hashes(notebook()[name], 1)
    assert "DQN, short_catch" in warning
    assert unchecked_hashes(notebook()[name], 2) == []
    assert (record_of(name)["edited_at"], record_of(name)["digest_version"]) == ([], 3)
