"""Calls to a Reverb server that cannot hang and that Ctrl-C interrupts.

With the server down, most of Reverb's calls block for ever inside C++. Only `server_info` takes a
timeout, so it is the health check here, and the others run on a thread that can be left behind.
"""

import concurrent.futures
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import reverb

from berus.errors import unknown
from berus.layout import array_specs
from berus.replay.items import ItemLayout
from berus.replay.limiter import Limiter
from berus.replay.reverb.loopback import bypass_proxy, host_of, is_loopback
from berus.replay.reverb.packing import Packing
from berus.types import NestedSpec

Result = TypeVar("Result")

SILENCE_LIMIT = 10.0
"""Seconds without an answer after which a server counts as dead, if `timeout` is not shorter."""


class Connection:
    def __init__(self, address: str, timeout: float) -> None:
        self.address = address
        self.timeout = timeout
        if is_loopback(host := host_of(address)):
            bypass_proxy(host)
        self.client = reverb.Client(address)
        self.layouts: dict[str, ItemLayout] = {}
        """The layouts that items written from here have settled."""
        self.signatures: dict[str, NestedSpec] = {}
        """Asked of the server, unless they are known here."""
        self.packings: dict[str, Packing] = {}
        """For the packed tables, once `signatures` are known."""
        self._closed = False

    def names(self) -> list[str]:
        if not self.signatures:
            found = {name: info.signature for name, info in self._info().items()}
            packings = {name: Packing.of_signature(x) for name, x in found.items()}
            self.packings = {name: packing for name, packing in packings.items() if packing}
            self.signatures = found | {name: x.spec for name, x in self.packings.items()}
        return list(self.signatures)

    def signature(self, table: str) -> NestedSpec:
        if table not in self.names():
            raise unknown("table", table, self.names())
        signature = self.signatures[table]
        return None if signature is None else array_specs(signature)

    def layout(self, table: str) -> ItemLayout | None:
        if table in self.layouts:
            return self.layouts[table]
        signature = self.signature(table)
        return None if signature is None else ItemLayout.of(signature)

    def limiters(self) -> dict[str, Limiter]:
        """Each table's limits and counts, as they are now."""
        return {name: _limiter(info) for name, info in self._info().items()}

    def call(self, function: Callable[[], Result]) -> Result:
        """Runs `function` for as long as the server stays alive."""
        self.check_open()
        future: concurrent.futures.Future[Result] = concurrent.futures.Future()

        def run() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not concurrent.futures.wait([future], timeout=0.5).done:
            self._info()
        return future.result()

    def check_open(self) -> None:
        if self._closed:
            raise ConnectionError("This replay has been closed.")

    def close(self) -> None:
        self._closed = True

    def _info(self) -> Any:
        self.check_open()
        timeout = min(self.timeout, SILENCE_LIMIT)
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self.client.server_info(timeout=1)
            except (reverb.errors.DeadlineExceededError, RuntimeError) as error:
                if time.monotonic() >= deadline:
                    raise ConnectionError(
                        f"The Reverb server at {self.address} has not answered for "
                        f"{timeout:g} s. Is it running?"
                    ) from error
                time.sleep(0.05)


def pause(since: float) -> None:
    """Sleeps between two looks at a table: the longer the wait has been, the longer.

    Many clients that are held back would otherwise keep the server busy with their questions.
    """
    time.sleep(min(max(0.002, (time.monotonic() - since) / 4), 0.1))


def _limiter(info: Any) -> Limiter:
    limits, size, most = info.rate_limiter_info, info.current_size, info.max_times_sampled
    inserts, samples = limits.insert_stats.completed, limits.sample_stats.completed
    return Limiter(
        min_size=limits.min_size_to_sample,
        max_times_sampled=most,
        ratio=limits.samples_per_insert,
        low=-math.inf if limits.min_diff == -sys.float_info.max else limits.min_diff,
        high=math.inf if limits.max_diff == sys.float_info.max else limits.max_diff,
        size=size,
        inserts=inserts,
        samples=samples,
        # Reverb does not report this. The bound is exact until a partly used item is evicted.
        draws_left=min(size * most, inserts * most - samples),
    )
