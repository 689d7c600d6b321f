"""Products in two halves, and the thread that takes one of them."""

import ctypes
import threading
import time

import numpy as np
import pytest

from berus.agents.runtime.native import kernels, second_core
from berus.agents.runtime.native.program import Machine, Program
from berus.agents.runtime.native.tape import Tape
from berus.assembly import Function


def product(shapes, two_cores):
    tape, rng = Tape(2**26, 2**30), np.random.default_rng(0)
    inputs = [tape.new(shape, np.float32) for shape in shapes]
    program = Program(tape, inputs, [tape.product(*inputs, sparse=False)], two_cores)
    assert bool(program.mailbox) == two_cores
    machine = Machine(program, is_brief=False)
    for array in machine.inputs:
        array[...] = rng.normal(size=array.shape)
    for _ in range(3):
        machine.run()
        yield machine.outputs[0].tobytes()


@pytest.mark.parametrize("stack", [1, 2, 3])
def test_halves_give_the_same_bits(stack):
    shapes = (stack, 301, 200), (stack, 200, 150)
    assert {*product(shapes, True)} == {*product(shapes, False)}


def test_the_helper_takes_a_half_while_the_first_thread_is_busy():
    """The first half ends only once the second has begun, so one thread alone would hang."""
    waits, sets = Function(), Function()
    flag = waits.array()
    load = f"load atomic i64, ptr {flag} acquire, align 8"
    waits.until(lambda: waits.let(f"icmp ne i64 {waits.let(load)}, 0"))
    sets.write(f"store atomic i64 7, ptr {sets.array()} release, align 8")
    arena = np.zeros(3, np.int64)
    runner = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(kernels.runner())

    def call(kernel, *parameters):
        entry = np.array([kernel, 1, 1, *parameters])
        return lambda: runner(arena.ctypes, entry.ctypes)

    work = call(second_core.halves(), 0, 2, waits.compiled(), 16, sets.compiled(), 16)
    helper = second_core.Helper(call(second_core.helper(), 0), arena)
    thread = threading.Thread(target=helper.run_beside, args=[work], daemon=True)
    thread.start()
    thread.join(30)
    assert arena.tolist() == [0, 0, 7]


def test_a_helper_that_gets_no_core_rests_ever_longer():
    helped = []
    helper = second_core.Helper(lambda: helped.append(run), np.zeros(2, np.int64))
    for run in range(16):  # noqa: B007
        helper.run_beside(lambda: time.sleep(0.005))
    assert helped == [0, 2, 6, 14]


def test_a_process_on_one_thread_has_no_helper(monkeypatch):
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "1")
    assert not second_core.is_allowed()
