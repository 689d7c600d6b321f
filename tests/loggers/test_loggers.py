import csv
import io
import threading
from pathlib import Path

import numpy as np
import pytest

from berus import loggers


def rows(logger):
    with open(logger.file_path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_rows_can_be_read_at_once_and_later_columns_are_kept(tmp_path):
    logger = loggers.CSVLogger(tmp_path, "actor")
    logger.write({"steps": 1})
    assert rows(logger) == [["steps"], ["1"]]
    logger.write({"steps": 2, "loss": 0.5})
    logger.write({"loss": 0.25})
    assert rows(logger) == [["steps", "loss"], ["1", ""], ["2", "0.5"], ["", "0.25"]]
    assert Path(logger.file_path) == tmp_path / "logs" / "actor" / "logs.csv"
    logger.close()


def test_csv_cells_hold_plain_values(tmp_path):
    logger = loggers.CSVLogger(tmp_path)
    logger.write(
        {
            "a": np.array(0.1, np.float32),
            "b": {"red": np.int64(-3), "blue": np.array([1, 2])},
            "c": '=1+1,"é"\nx',
        }
    )
    logger.close()
    assert rows(logger) == [["a", "b/blue", "b/red", "c"], ["0.1", "[1, 2]", "-3", '\'=1+1,"é"\nx']]


def test_csv_continues_an_earlier_log_that_was_cut_off(tmp_path):
    first = loggers.CSVLogger(tmp_path)
    first.write({"a": 1, "b": 2})
    first.close()
    with open(first.file_path, "a") as file:
        file.write("3")
    second = loggers.CSVLogger(tmp_path)
    second.write({"b": 6, "a": 5})
    second.close()
    assert rows(second) == [["a", "b"], ["1", "2"], ["3"], ["5", "6"]]


def test_csv_leaves_the_callers_file_open():
    file = io.StringIO()
    logger = loggers.CSVLogger(file)
    logger.write({"a": 1})
    logger.write({"a": 2, "b": 3})
    logger.close()
    assert file.getvalue().split() == ["a", "1", "a,b", "2,3"]


def test_terminal_holds_rows_back_but_prints_the_last():
    lines = []
    logger = loggers.TerminalLogger("my_loop", lines.append, time_delta=3600)
    for steps in range(3):
        logger.write({"steps": steps, "episode_return": np.float32(0.5), "lr": 1e-4})
    logger.close()
    assert lines == [
        "[My Loop] Episode Return = 0.500 | Lr = 1.000e-04 | Steps = 0",
        "[My Loop] Episode Return = 0.500 | Lr = 1.000e-04 | Steps = 2",
    ]


def test_default_logger_writes_files_only_where_it_is_told(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    loggers.make_default_logger("loop").write({"steps": 1})
    assert list(tmp_path.iterdir()) == []
    assert capsys.readouterr() == ("", "[Loop] Steps = 1\n")

    logger = loggers.make_default_logger("loop", directory="run")
    logger.write({"steps": 1})
    logger.write({"steps": 2})
    logger.close()
    assert Path("run/logs/loop/logs.csv").read_text().split() == ["steps", "1", "2"]


def test_in_memory_rows_do_not_change_with_the_callers_arrays():
    logger, value = loggers.InMemoryLogger(), np.zeros(1)
    loggers.Dispatcher([loggers.NoOpLogger(), logger], lambda row: {**row, "n": 1}).write(
        {"value": value}
    )
    value += 1
    assert logger.data == [{"value": 0, "n": 1}]


def test_counters_share_totals_through_their_parent():
    parent = loggers.Counter()
    actor = loggers.Counter(parent, "actor", time_delta=0)
    learner = loggers.Counter(parent, "learner", time_delta=0, return_only_prefixed=True)
    actor.increment(steps=5)
    assert learner.increment(steps=2) == {"steps": 2}
    assert actor.increment(steps=1) == {"actor_steps": 6, "learner_steps": 2}
    assert (actor.get_steps_key(), learner.get_steps_key()) == ("actor_steps", "steps")


def test_a_counter_saves_what_it_has_not_yet_passed_on():
    parent = loggers.Counter()
    child = loggers.Counter(parent, time_delta=3600)
    child.increment(steps=1)
    assert child.increment(steps=2) == {"steps": 3}
    assert parent.get_counts() == {"steps": 1}
    state = child.save()
    child.increment(steps=10)
    child.restore(state)
    assert child.get_counts() == parent.get_counts() == {"steps": 3}


def test_a_counter_loses_nothing_between_threads():
    parent = loggers.Counter()
    child = loggers.Counter(parent, time_delta=0)
    threads = [
        threading.Thread(target=lambda: [child.increment(steps=1) for _ in range(2000)])
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert parent.get_counts() == {"steps": 8000}


def test_flush_every_must_be_positive(tmp_path):
    with pytest.raises(ValueError, match="at least 1"):
        loggers.CSVLogger(tmp_path, flush_every=0)
