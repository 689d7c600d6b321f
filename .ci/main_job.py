"""Runs the README's main job with the installed `berus` command, and checks what it gives."""

import csv
import importlib.metadata
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

NOTEBOOK = """
import dataclasses, berus
from berus.agents import DQN, DQNConfig
@dataclasses.dataclass(frozen=True, kw_only=True)
class MyConfig(DQNConfig):
    extra: int = 3
class Mine(DQN):
    Config = MyConfig
    note: str = "An annotation"
berus.bsuite(Mine, ["bandit/0"], out="runs/mine", config={"extra": 4}, episodes=200)
"""

backend = sys.argv[1]
berus = str(Path(sys.executable).with_name("berus"))
versions = {name: importlib.metadata.version(name) for name in ("numpy", "tensorflow")}
print(sys.version.split()[0], versions, flush=True)
if backend == "embedded":
    assert int(versions["numpy"].split(".")[0]) >= 2, versions
    assert importlib.util.find_spec("reverb") is None

ids = ["catch/0", "catch_noise/0", "catch_scale/0"]
job = [berus, "bsuite", "dqn", *ids, "--out", "runs/dqn", "--replay", backend, "--quiet"]
finished = subprocess.run(job, stderr=subprocess.PIPE, text=True)
assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr

report = json.loads(subprocess.check_output([berus, "report", "runs/dqn", "--json"]))
scores = report["runs/dqn"]["experiments"]
assert sorted(scores) == ["catch", "catch_noise", "catch_scale"], scores
# A random agent scores 0. Reverb cannot be seeded, so the bar leaves room for an unlucky run.
assert scores["catch"] > 0.8, scores

if backend == "embedded":
    for agent in "dqn", "ppo":
        run = f"runs/{agent}-actors"
        job = [berus, "train", agent, "probe:value", "--out", run, "--actors", "2", "--quiet"]
        for steps in "3000", "4000":  # The second call resumes.
            subprocess.run([*job, "--steps", steps], check=True)
        with Path(run, "logs/evaluation/logs.csv").open() as file:
            last = list(csv.DictReader(file))[-1]
        assert (last["steps"], float(last["mean_return"])) == ("4000", 1), last
    # A class from a notebook goes to a worker by value, and each Python builds classes its own way.
    subprocess.run([sys.executable, "-c", NOTEBOOK], check=True)
    # NumPy 2 has other scalar types, and the tests run with NumPy 1.
    job = [berus, "train", "generalist", "probe:mixed", "--out", "runs/generalist", "--quiet"]
    subprocess.run([*job, "--steps", "1500"], check=True)
    assert Path("runs/generalist/logs/learner/logs.csv").exists()
