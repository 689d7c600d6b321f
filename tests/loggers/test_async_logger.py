import subprocess
import sys
import threading

import numpy as np
import pytest

from berus import UsageError, loggers


class Gated(loggers.Logger):
    """Waits for `gate` before each row, and fails on a row that has the key "bad"."""

    def __init__(self):
        self.gate, self.calls = threading.Event(), []

    def write(self, data):
        self.gate.wait()
        if "bad" in data:
            raise OSError("The disk is full.")
        self.calls.append(data["t"])

    def close(self):
        self.calls.append("close")


def test_write_does_not_wait_and_close_delivers_copies():
    inner = Gated()
    logger, row = loggers.AsyncLogger(inner), {"t": np.zeros(())}
    for _ in range(3):
        row["t"] += 1
        logger.write(row)
    assert inner.calls == []
    inner.gate.set()
    logger.close()
    logger.close()
    assert inner.calls == [1, 2, 3, "close"]
    with pytest.raises(UsageError, match="has been closed"):
        logger.write(row)


def test_many_threads_lose_no_row_to_a_short_queue():
    inner = loggers.InMemoryLogger()
    logger = loggers.AsyncLogger(inner, queue_size=1)

    def write_all(name):
        for t in range(100):
            logger.write({name: t})

    threads = [threading.Thread(target=write_all, args=name) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    logger.close()
    for name in "abc":
        assert [row[name] for row in inner.data if name in row] == list(range(100))


def test_close_raises_the_error_and_delivers_the_other_rows():
    inner = Gated()
    logger = loggers.AsyncLogger(inner)
    for row in {"bad": 0}, {"t": 1}:
        logger.write(row)
    inner.gate.set()
    with pytest.raises(OSError, match="disk is full"):
        logger.close()
    assert inner.calls == [1, "close"]


def test_the_next_write_raises_the_error_once():
    inner = Gated()
    logger = loggers.AsyncLogger(inner, queue_size=1)
    logger.write({"bad": 0})
    inner.gate.set()
    with pytest.raises(OSError, match="disk is full"):
        logger.write({"t": 1})
    logger.close()
    assert inner.calls == [1, "close"]


def test_a_stuck_logger_gives_a_timeout_and_may_recover():
    inner = Gated()
    logger = loggers.AsyncLogger(inner, queue_size=1, timeout=0.05)
    logger.write({"t": 1})
    for call in lambda: logger.write({"t": 2}), logger.close:
        with pytest.raises(TimeoutError, match="The Gated within an AsyncLogger"):
            call()
    inner.gate.set()
    logger._worker._thread.join()
    logger.close()
    assert inner.calls == [1, "close"]


def test_a_dropped_logger_delivers_its_rows_and_ends_its_thread():
    inner, before = Gated(), set(threading.enumerate())
    loggers.AsyncLogger(inner).write({"t": 1})
    [thread] = set(threading.enumerate()) - before
    inner.gate.set()
    thread.join()
    assert inner.calls == [1]


def test_exit_waits_for_rows_reports_errors_and_leaves_a_stuck_logger():
    script = """
import sys, time
from berus import loggers, replay, testing, wrappers

def printing(seconds):
    return loggers.TerminalLogger(print_fn=lambda line: (time.sleep(seconds), print(line)))

slow = loggers.AsyncLogger(printing(0.05))
stuck = loggers.AsyncLogger(printing(1000), timeout=0.1)
failing = loggers.AsyncLogger(loggers.TerminalLogger(print_fn=lambda line: time.sleep(0.1) / 2))
for logger in slow, slow, slow, stuck, failing:
    logger.write({"t": 1})
next(testing.transition_iterator(testing.fakes.DiscreteEnvironment())(2))
assert not {"tensorflow", "torch", "jax", "dm_control"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "T = 1\n" * 3)
    assert "TimeoutError" in done.stderr
    assert "TypeError" in done.stderr
