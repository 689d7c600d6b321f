import ast
import subprocess
import sys

import numpy as np
import pytest

from berus import loggers

READER = """
import sys
sys.modules["tensorflow"] = None  # TensorBoard then reads with its own code, and starts quickly.
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

events = EventAccumulator(sys.argv[1], size_guidance={"tensors": 0}).Reload()
print({
    tag: [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)]
    for tag in events.Tags()["tensors"]
})
"""


def python(*arguments):
    return subprocess.check_output([sys.executable, "-c", *arguments], text=True)


@pytest.fixture
def curves(tmp_path):
    return lambda label="": ast.literal_eval(python(READER, tmp_path / label))


def test_tensorboard_reads_the_numbers_before_the_logger_closes(tmp_path, curves):
    logger = loggers.TensorBoardLogger(tmp_path, "train")
    logger.write({"steps": np.int64(7), "return": {"goals": np.float32(0.5)}, "name": "text"})
    logger.write({"q": np.array([1, 2]), "won": True, "image": np.zeros((9, 9)), "none": None})
    expected = {"return/goals": [(7, 0.5)], "q/0": [(8, 1)], "q/1": [(8, 2)], "won": [(8, 1)]}
    assert curves("train") == expected
    logger.close()


def test_a_resumed_run_hides_what_came_after_its_checkpoint(tmp_path, curves):
    for value, steps, purge_after in [(0, [10, 20, 30], None), (1, [25], 20), (2, [40], None)]:
        logger = loggers.TensorBoardLogger(tmp_path, steps_key="t", purge_after=purge_after)
        for step in steps:
            logger.write({"t": step, "x": value, **({} if value else {"old": 5})})
        logger.close()
    assert curves() == {"x": [(10, 0), (20, 0), (25, 1), (40, 2)], "old": [(10, 5), (20, 5)]}


def test_writing_imports_no_framework(tmp_path):
    program = (
        "import sys, berus; berus.loggers.TensorBoardLogger(sys.argv[1]).write({'x': 1});"
        "print({'tensorflow', 'torch', 'jax'} & sys.modules.keys())"
    )
    assert python(program, tmp_path) == "set()\n"
