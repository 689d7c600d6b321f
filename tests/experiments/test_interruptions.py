"""Real processes and real signals."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

# While the file `hold` exists, the agent starts a process of its own and stalls on bandit.
STALLING = """
def make(spec, seed):
    if spec.actions.num_values == 11 and os.path.exists("hold"):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        pathlib.Path(f"stalled-{child.pid}").touch()
        while os.path.exists("hold"):
            time.sleep(0.02)
    return Uniform(spec, seed)
"""


@pytest.fixture
def start(tmp_path, agent_file):
    agent = agent_file(STALLING, "make")
    (tmp_path / "hold").touch()
    started = []

    def start(*words):
        command = [sys.executable, "-m", "berus", "bsuite", agent, *words]
        command += ["--out", "out", "--episodes", "5", "--workers", "1"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.long
@pytest.mark.parametrize(
    ("blow", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_leaves_no_process_and_resumes(start, tmp_path, results, blow, status):
    run = start("catch/0", "bandit/0")
    wait_for(lambda: any(tmp_path.glob("stalled-*")) and results(tmp_path / "out"))
    descendants = psutil.Process(run.pid).children(recursive=True)
    assert len(descendants) == 2
    os.killpg(run.pid, blow)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode == status
    wait_for(lambda: not any(map(is_running, descendants)))
    assert list(results(tmp_path / "out")) == ["catch-0"]

    (tmp_path / "hold").unlink()
    again = start("catch/0", "bandit/0")
    assert "1 of 2 ids are already done" in again.communicate()[1]
    assert again.returncode == 0
    assert len(results(tmp_path / "out")) == 2


@pytest.mark.long
def test_a_folder_in_use_admits_only_the_other_shards(start, tmp_path, results):
    ids = "bandit/0", "bandit/1"
    first = start(*ids, "--shard", "1/2")
    wait_for(lambda: any(tmp_path.glob("stalled-*")))
    for words in ([], ["--shard", "1/2"], ["--shard", "2/2", "--seed", "1", "--force"]):
        intruder = start(*ids, *words)
        assert "in use" in intruder.communicate()[1]
        assert intruder.returncode == 2

    second = start(*ids, "--shard", "2/2")
    wait_for(lambda: len(list(tmp_path.glob("stalled-*"))) == 2)
    (tmp_path / "hold").unlink()
    assert (first.wait(), second.wait()) == (0, 0)
    assert sorted(results(tmp_path / "out")) == ["bandit-0", "bandit-1"]
