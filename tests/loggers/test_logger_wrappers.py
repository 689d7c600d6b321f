"""The loggers that pass rows on to another, and `to_numpy`."""

import collections
import time

import numpy as np
import pytest

from berus import UsageError, loggers


class Closable(loggers.InMemoryLogger):
    closes = 0

    def close(self):
        self.closes += 1


def through(wrap, *rows):
    inner = Closable()
    logger = wrap(inner)
    for row in rows:
        logger.write(row)
    logger.close()
    assert inner.closes == 1
    return inner.data


def test_only_none_is_filtered():
    assert through(loggers.NoneFilter, {"a": None, "b": 0, "c": ""}) == [{"b": 0, "c": ""}]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": ["loss", "absent"]}, {"loss": 1}),
        ({"keep": "loss"}, {"loss": 1}),
        ({"drop": "loss"}, {"s": 2}),
    ],
)
def test_keys_are_kept_or_dropped(options, expected):
    assert through(lambda to: loggers.KeyFilter(to, **options), {"loss": 1, "s": 2}) == [expected]


def test_the_time_filter_counts_from_the_last_row_that_passed(monkeypatch):
    inner = loggers.InMemoryLogger()
    logger = loggers.TimeFilter(inner, 10)
    for now in 0, 9, 11, 20, 21:
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        logger.write({"t": now})
    assert inner.data == [{"t": 0}, {"t": 11}, {"t": 21}]


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda to: loggers.GatedFilter(to, lambda number: number in (2, 7)), [2, 7]),
        (lambda to: loggers.GatedFilter.periodic(to, 100), [0, 100, 200, 300]),
        (
            lambda to: loggers.GatedFilter.logarithmic(to, n=3),
            [0, 1, 2, 3, 6, 9, 18, 27, 54, 81, 162, 243],
        ),
    ],
)
def test_gates(wrap, expected):
    assert [row["t"] for row in through(wrap, *({"t": t} for t in range(350)))] == expected


def test_constants_are_copied_and_give_way_to_the_row():
    inner, options = loggers.InMemoryLogger(), {"seed": 1, "sizes": [8]}
    logger = loggers.ConstantLogger(options, inner)
    options["sizes"].append(9)
    logger.write({"seed": 2, "loss": 3})
    assert inner.data == [{"seed": 2, "sizes": [8], "loss": 3}]


def test_a_timestamp_is_added_to_a_new_row(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 12.5)
    row = {"a": 1}
    assert through(lambda to: loggers.TimestampLogger(to, "at"), row) == [{"a": 1, "at": 12.5}]
    assert row == {"a": 1}


def test_dicts_are_flattened_to_any_depth():
    row = {"steps": 1, "loss": {"q": 2, "pi": {"kl": 3}}, "pair": [4, 5]}
    assert through(lambda to: loggers.FlattenDictLogger(to, raw_keys=["steps", "t"]), row) == [
        {"steps": 1, "Logs/loss/q": 2, "Logs/loss/pi/kl": 3, "Logs/pair": [4, 5]}
    ]
    assert through(lambda to: loggers.FlattenDictLogger(to, ""), {"a": {"b": 1}}) == [{"a/b": 1}]


@pytest.mark.parametrize("calls", [0, 2])
def test_a_logger_is_closed_once_whether_or_not_anyone_does(calls):
    inner = Closable()
    logger = loggers.AutoCloseLogger(inner)
    logger.write({"a": 1})
    for _ in range(calls):
        logger.close()
    del logger
    assert (inner.data, inner.closes) == ([{"a": 1}], 1)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (loggers.KeyFilter, "exactly one"),
        (lambda to: loggers.KeyFilter(to, keep="a", drop="b"), "exactly one"),
        (lambda to: loggers.TimeFilter(to, -1), "time_delta is -1"),
        (lambda to: loggers.GatedFilter(to, 10), "GatedFilter.periodic"),
        (lambda to: loggers.GatedFilter.periodic(to, 0), "interval is 0"),
        (lambda to: loggers.GatedFilter.logarithmic(to, 1), "n is 1"),
        (lambda to: loggers.ConstantLogger(to, {"seed": 1}), "The logger comes second"),
        (lambda to: loggers.NoneFilter([to]), "NoneFilter needs a logger"),
        (lambda to: loggers.AsyncLogger(to, queue_size=0), "queue_size is 0"),
    ],
)
def test_bad_arguments_are_named(wrap, message):
    with pytest.raises(UsageError, match=message):
        wrap(loggers.NoOpLogger())


def test_to_numpy_keeps_the_nest_and_all_that_is_no_tensor():
    class LikeJax:
        __dlpack__ = None

        def __array__(self, dtype=None, copy=None):
            return np.array([1, 2], np.int32)

    point, array = collections.namedtuple("Point", "x y"), np.zeros(2)
    result = loggers.to_numpy({"a": [point(LikeJax(), "text")], 1: (None, array)})
    assert (result["a"][0].x.tolist(), result["a"][0].y) == ([1, 2], "text")
    assert result[1][0] is None
    assert result[1][1] is array


def test_to_numpy_takes_tensorflows_values():
    tf = pytest.importorskip("tensorflow")
    values = [tf.constant(3), tf.Variable([0.5]), tf.constant([1.5], tf.bfloat16), tf.constant("a")]
    count, weights, short, text = loggers.to_numpy(values)
    assert (type(count), count, weights.tolist(), text) == (np.int32, 3, [0.5], b"a")
    assert (short.dtype, short.tolist()) == (np.float32, [1.5])


def test_pytorchs_values_are_converted_copied_and_printed():
    torch = pytest.importorskip("torch")
    weights = torch.ones(2, requires_grad=True)
    row = {"weights": weights, "loss": (weights * 0.75).sum().bfloat16()}
    converted, kept, lines = loggers.to_numpy(row), loggers.InMemoryLogger(), []
    loggers.Dispatcher([kept, loggers.TerminalLogger(print_fn=lines.append)]).write(row)
    weights.data.zero_()
    assert converted["weights"].tolist() == kept.data[0]["weights"].tolist() == [1, 1]
    assert (type(converted["loss"]), converted["loss"]) == (np.float32, 1.5)
    assert lines == ["Loss = 1.500 | Weights = [1.0, 1.0]"]
