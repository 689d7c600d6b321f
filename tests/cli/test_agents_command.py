"""`berus agents`, and mistakes about agents, import no more algorithms than they need."""

import json
import subprocess
import sys

import pytest

from berus.agents.runtime.registry import BUILT_IN

ALGORITHMS = {f"berus.agents.{entry.location.partition(':')[0]}" for entry in BUILT_IN.values()}
PROGRAM = """
import json, sys
from berus.cli import main
statuses = [main(command.split()) for command in sys.argv[1:]]
print(json.dumps([statuses, list(sys.modules)]))
"""


def run(folder, *commands):
    """The exit statuses, the messages, and the algorithms and frameworks that were imported."""
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *commands], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    statuses, modules = json.loads(done.stdout.splitlines()[-1])
    return statuses, done.stderr, set(modules) & {*ALGORITHMS, "sonnet", "tensorflow"}


def test_the_list_and_an_unknown_name_import_no_algorithm(tmp_path):
    statuses, messages, imported = run(
        tmp_path,
        "agents",
        "agents dnq",
        "train dnq probe:value --out X --steps 1",
        "bsuite dnq bandit/0 --out X",
    )
    assert (statuses, imported) == ([0, 2, 2, 2], set())
    assert messages.count("Did you mean 'dqn'?") == 3


def test_the_wrong_kind_of_action_imports_no_algorithm(tmp_path):
    statuses, messages, imported = run(
        tmp_path,
        "train dqn probe:continuous --out X --steps 1",
        "train sac probe:value --out X --steps 1",
        "bsuite sac bandit/0 --out X",
    )
    assert (statuses, imported) == ([2, 2, 2], set())
    assert "dqn needs one discrete action" in messages
    assert messages.count("sac needs continuous actions") == 2


@pytest.mark.long
def test_the_options_of_one_agent_import_only_it_and_its_bases(tmp_path):
    statuses, _, imported = run(tmp_path, "agents empowerment")
    assert statuses == [0]
    assert imported & ALGORITHMS == {"berus.agents.empowerment", "berus.agents.dqn"}
