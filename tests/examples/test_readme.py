import re
from pathlib import Path

import pytest

import berus

ROOT = Path(__file__).parents[2]


def test_the_readmes_python_runs():
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["tables"].size() == 11  # Nine actions, and two short items at the start.


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, (page, file, anchor)


@pytest.mark.long
def test_the_part_in_the_docs_trains(tmp_path):
    page = (ROOT / "docs/agents-policy.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "restless.py").write_text(code)
    agent, out = f"{tmp_path}/restless.py:Restless", tmp_path / "run"
    config = {"rollout_length": 16, "epochs": 1, "minibatches": 1}
    berus.train(
        agent,
        "gym:CartPole-v1",
        out=out,
        steps=1000,
        envs=2,
        config=config,
        eval_every=0,
        progress=False,
    )
    assert "value_replay" in (out / "logs/learner/logs.csv").read_text()
