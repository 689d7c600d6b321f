"""Has a second thread compute half of each large product. No result changes by a bit.

Waking a thread takes longer than such a product, so the helper spins on a *mailbox* in the arena
for as long as a program runs. Whatever it has not begun, the first thread does itself.
"""

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil
import tensorflow as tf

from berus.assembly import Function

_EMPTY, _TAKEN = 0, 1
"""Any other first word of a mailbox is the address of a kernel's address and its parameters.
The second word tells the helper to go on."""
_LEAST_CORES = 1.7
_LONGEST_REST = 255


@functools.cache
def halves() -> int:
    """Runs two kernels that cannot fail, and offers the second to the helper.

    The mailbox's place, and the words that a half takes. Then for each half, its kernel's address
    and its parameters.
    """
    code = Function()
    mailbox, [length] = code.array(), code.numbers(1)
    first = code.moved("%list", 2, 8)
    second = code.moved(first, length, 8)
    offer = code.let(f"ptrtoint ptr {second} to i64")
    code.write(f"store atomic i64 {offer}, ptr {mailbox} release, align 8")
    _call(code, first)
    code.when(_exchanged(code, mailbox, offer, _EMPTY), lambda: _call(code, second))
    code.until(lambda: code.let(f"icmp eq i64 {_read(code, mailbox)}, {_EMPTY}"))
    return code.compiled()


@functools.cache
def helper() -> int:
    """Runs what it is offered until it is told to stop. The mailbox's place."""
    code = Function()
    mailbox = code.array()

    def turn() -> str:
        def serve() -> None:
            _call(code, code.let(f"inttoptr i64 {offer} to ptr"))
            code.write(f"store atomic i64 {_EMPTY}, ptr {mailbox} release, align 8")

        offer = _read(code, mailbox)
        is_offer = code.let(f"icmp ugt i64 {offer}, {_TAKEN}")
        code.when(is_offer, lambda: code.when(_exchanged(code, mailbox, offer, _TAKEN), serve))
        return code.let(f"icmp eq i64 {_read(code, code.moved(mailbox, 8))}, 0")

    code.until(turn)
    return code.compiled()


def is_allowed() -> bool:
    """Whether this process has two cores, and has not kept TensorFlow to one thread."""
    threads = tf.config.threading.get_intra_op_parallelism_threads()
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return str(threads or os.environ.get("TF_NUM_INTRAOP_THREADS")) != "1" and cores != 1


class Helper:
    """Spinning would slow down a busy machine. So after each run in which the two threads did not
    get a core each, the helper rests for twice as many runs as before."""

    def __init__(self, serve: Callable[[], object], mailbox: Any) -> None:
        """`serve` runs the `helper` kernel."""
        self._serve, self._mailbox = serve, mailbox
        self._rest = self._runs_to_skip = 0

    def run_beside(self, work: Callable[[], None]) -> None:
        if self._runs_to_skip:
            self._runs_to_skip -= 1
            return work()
        start, cpu_before = time.perf_counter(), time.process_time()
        thread = threading.Thread(target=self._serve, name="berus-helper", daemon=True)
        try:
            self._mailbox[1] = 1
            thread.start()
            work()
        finally:
            self._mailbox[1] = 0
        thread.join()
        cores = (time.process_time() - cpu_before) / (time.perf_counter() - start)
        self._rest = 0 if cores >= _LEAST_CORES else min(2 * self._rest + 1, _LONGEST_REST)
        self._runs_to_skip = self._rest


def _call(code: Function, half: str) -> None:
    kernel, parameters = code.let(f"load ptr, ptr {half}"), code.moved(half, 8)
    code.let(f"call i64 {kernel}(ptr %arena, ptr {parameters})")


def _read(code: Function, place: str) -> str:
    return code.let(f"load atomic i64, ptr {place} acquire, align 8")


def _exchanged(code: Function, place: str, old: str, new: int) -> str:
    """Whether `place` held `old`. If so, it now holds `new`."""
    outcome = code.let(f"cmpxchg ptr {place}, i64 {old}, i64 {new} acq_rel acquire")
    return code.let(f"extractvalue {{i64, i1}} {outcome}, 1")
