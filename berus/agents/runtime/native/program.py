"""Turns a tape into one list of calls over one block of memory, the arena, and runs it."""

import collections
import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from berus.agents.runtime.native import calls, kernels, passes, second_core
from berus.agents.runtime.native.steps import Buffer, Call, Elementwise, Loop, Step, View
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.numpy_ops import Rejected

_CACHE_LINE = 64
_DONE, _FAILED, _FIRST_STOP = 1, 3, 5
"""The odd numbers that `kernels.runner` returns."""
_SIGNATURE = ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p


class Program:
    """What is the same for all the `Machine`s of a tape.

    Attributes:
        entries: The list that `kernels.runner` takes.
        stops: Each call of a Python function, and the distance in bytes to the entry after it.
        places: Where each buffer starts in the arena.
        size: The arena's size in bytes.
        mailbox: Through which a second core gets its work, if there is any.
    """

    def __init__(
        self, tape: Tape, inputs: Sequence[View], outputs: Sequence[View], two_cores: bool = False
    ) -> None:
        """A run leaves the `inputs` as they are."""
        self._two_cores = two_cores
        self.mailbox: View | None = None
        self.inputs, self.outputs = inputs, list(map(tape.contiguous, outputs))
        steps, self._aliases = passes.optimized(tape.steps, self.outputs)
        self.stops: list[tuple[Call, int]] = []
        self._words: list[int | View] = []
        self._spans: dict[Buffer, list[int]] = {}
        """The positions in `_words` at which a buffer is first and last needed."""
        self._true = tape.constant(np.array(True))
        self._use(inputs)
        self._add(steps)
        self._use(self.outputs)
        self._branch(self._true, _DONE, _DONE)
        for buffer in [x.buffer for x in inputs] + [x for x in self._spans if x.value is not None]:
            self._spans[buffer] = [-1, len(self._words)]
        self.places, self.size = _allocated(self._spans)
        words = [self.place(x) if isinstance(x, View) else x for x in self._words]
        self.entries = np.array(words, np.int64)

    def place(self, view: View) -> int:
        buffer = self._aliases.root(view.buffer)
        return self.places[buffer] + view.offset * buffer.dtype.itemsize

    def _add(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Loop):
                self._add_loop(step)
                continue
            self._use([*step.inputs, *step.outputs])
            if isinstance(step, Call) and callable(step.function):
                self._branch(self._true, *[_FIRST_STOP + 2 * len(self.stops)] * 2)
                self.stops.append((step, 8 * len(self._words)))
                continue
            for kernel, parameters in self._in_halves(step) or calls.invocations(step):
                self._words += [kernel, _FAILED, 8 * (3 + len(parameters)), *parameters]

    def _in_halves(self, step: Elementwise | Call) -> list[calls.Invocation]:
        if not (self._two_cores and (halves := calls.halves(step))):
            return []
        self.mailbox = self.mailbox or Buffer(2, np.dtype(np.int64), np.zeros(2)).view((2,))
        self._use([self.mailbox])
        words = [word for kernel, parameters in halves for word in (kernel, *parameters)]
        return [calls.Invocation(second_core.halves(), [self.mailbox, len(words) // 2, *words])]

    def _add_loop(self, loop: Loop) -> None:
        start, flag = len(self._words), loop.outputs[0]
        self._use(loop.outputs)
        self._branch(flag, 0, 32)
        self._add(loop.body)
        self._branch(flag, 32, 8 * (start + 4 - len(self._words)))
        self._words[start + 1] = 8 * (len(self._words) - start)
        for span in self._spans.values():  # What is from before the loop must last all its turns.
            if span[0] <= start <= span[1]:
                span[1] = len(self._words) - 1

    def _branch(self, flag: View, if_false: int, if_true: int) -> None:
        self._use([flag])
        self._words += [kernels.condition(), if_false, if_true, flag]

    def _use(self, views: Sequence[View]) -> None:
        now = len(self._words)
        for view in views:
            self._spans.setdefault(self._aliases.root(view.buffer), [now, now])[1] = now


class Machine:
    """A program with an arena of its own.

    Attributes:
        inputs: The arrays to fill before a run.
        outputs: The arrays that a run fills.
    """

    def __init__(self, program: Program, is_brief: bool) -> None:
        """Other threads can go on during a run unless it `is_brief`, which saves a little time."""
        block = np.zeros(program.size + _CACHE_LINE, np.uint8)
        arena = block[-block.ctypes.data % _CACHE_LINE :]

        def arrays(views: Sequence[View]) -> list[Any]:
            return [
                np.ndarray(x.shape, x.buffer.dtype, arena.data, program.place(x)) for x in views
            ]

        for buffer in program.places:
            if buffer.value is not None:
                arrays([buffer.view(buffer.value.shape)])[0][...] = buffer.value
        self.inputs, self.outputs = arrays(program.inputs), arrays(program.outputs)
        self._kept = arena, program.entries
        self._arena, self._start = arena.ctypes.data, program.entries.ctypes.data
        self._stops: list[Any] = [
            (call.function, arrays(call.inputs), arrays(call.outputs), self._start + distance)
            for call, distance in program.stops
        ]
        kind = ctypes.PYFUNCTYPE if is_brief else ctypes.CFUNCTYPE
        self._runner = kind(*_SIGNATURE)(kernels.runner())
        self._helper: second_core.Helper | None = None
        if program.mailbox:
            entry = second_core.helper(), _DONE, _DONE, program.place(program.mailbox)
            # After an error the helper may still be running, so it keeps the arena alive.
            serve = functools.partial(self._runner, arena.ctypes, (ctypes.c_int64 * 4)(*entry))
            self._helper = second_core.Helper(serve, *arrays([program.mailbox]))

    def run(self) -> None:
        """Raises `Rejected` if a kernel fails."""
        return self._helper.run_beside(self.run_alone) if self._helper else self.run_alone()

    def run_alone(self) -> None:
        outcome = self._runner(self._arena, self._start)
        while outcome != _DONE:
            if outcome == _FAILED:
                raise Rejected
            function, inputs, outputs, entry = self._stops[(outcome - _FIRST_STOP) // 2]
            for output, value in zip(outputs, function(*inputs), strict=True):
                output[...] = value
            outcome = self._runner(self._arena, entry)


def _allocated(spans: dict[Buffer, list[int]]) -> tuple[dict[Buffer, int], int]:
    """A buffer takes the place of its size that was freed last, which may still be in a cache."""
    events = [(span[end], end, buffer) for buffer, span in spans.items() for end in (0, 1)]
    places, free, size = dict[Buffer, int](), collections.defaultdict[int, list[int]](list), 0
    for _, is_end, buffer in sorted(events, key=lambda event: event[:2]):
        length = (buffer.size + calls.overrun(buffer.size)) * buffer.dtype.itemsize
        length += -length % _CACHE_LINE
        if is_end:
            free[length].append(places[buffer])
        elif free[length]:
            places[buffer] = free[length].pop()
        else:
            places[buffer], size = size, size + length
    return places, size + 8 * calls.overrun(size)
