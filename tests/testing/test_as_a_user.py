"""The kit, the examples and the pages, in processes and folders of their own."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from berus.replay import Table, make_replay

ROOT = Path(__file__).parents[2]
EXAMPLE_TEST = ROOT / "examples" / "test_smoothing_adder.py"


def python(*arguments, cwd):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_unittest_needs_no_pytest_tensorflow_or_server(tmp_path):
    (tmp_path / "test_mine.py").write_text("""
import sys
from berus.adders import EpisodeAdder
from berus.testing import *

class Mine(AdderTestMixin):
    def test_it(self):
        first, steps = make_trajectory([1, 2, 3])
        adder = EpisodeAdder(self.client, 3)
        signature = adder.item_spec(*get_specs(steps[0]))
        self.run_test_adder(adder, first, steps, [make_sequence([1, 2, 3])], signature)
        check_adder(lambda client: EpisodeAdder(client, 9))
        check_actor(FakeActor)
        self.assertFalse({"pytest", "tensorflow", "reverb", "bsuite"} & set(sys.modules))
""")
    assert "Ran 1 test" in python("-m", "unittest", cwd=tmp_path)


def test_the_plugin_costs_other_projects_nothing(tmp_path):
    code = "import sys, berus.testing.plugin; assert 'numpy' not in sys.modules"
    python("-c", code, cwd=tmp_path)


def test_pytest_finds_the_fixtures_and_skips_a_missing_reverb(tmp_path):
    (tmp_path / "conftest.py").write_text("import sys; sys.modules['reverb'] = None")
    (tmp_path / "test_example.py").write_text(EXAMPLE_TEST.read_text())
    output = python("-m", "pytest", "-v", "-rs", cwd=tmp_path)
    assert "test_items[embedded] PASSED" in output
    assert "test_items[reverb] SKIPPED" in output
    assert "Reverb is not installed" in output


def test_the_example_test_passes(berus_backend):
    runpy.run_path(str(EXAMPLE_TEST))["test_items"](berus_backend)


@pytest.mark.long
def test_hindsight_learns_where_plain_replay_does_not():
    train = runpy.run_path(str(ROOT / "examples" / "hindsight.py"))["train"]
    assert train(hindsight=True) > 0.8
    assert train(hindsight=False) < 0.4


@pytest.mark.parametrize("page", ["adders.md", "testing.md"])
def test_the_code_in_the_pages_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    namespace = {"__name__": "page"}
    for block in blocks:
        exec(block, namespace)
    for name, value in namespace.items():
        if name.startswith("test_"):
            fixtures = {"berus_backend": "embedded", "berus_replay": make_replay(Table.queue())}
            value(*(fixtures[parameter] for parameter in inspect.signature(value).parameters))
        elif name.endswith("Test"):
            assert value("test_it").run().wasSuccessful()
