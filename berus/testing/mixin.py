"""The base class of Acme's adder tests."""

import functools
import unittest
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import dm_env
import numpy as np
import tree

from berus.adders import Adder, EndBehavior, Episode
from berus.errors import UsageError
from berus.layout import ArraySpec, named_leaves
from berus.replay import Replay
from berus.testing.comparison import as_floats, assert_items_equal
from berus.testing.items import close, drain, make_queue, why_unavailable
from berus.types import NestedSpec

_SIX_DECIMALS = 1.5e-6


class AdderTestMixin(unittest.TestCase):
    """Gives each test an empty queue as `client`, and a way to check what an adder writes to it.

    A subclass with `backend = "reverb"` runs on Reverb, and is skipped where that is not installed.
    """

    backend: ClassVar[str] = "embedded"

    @functools.cached_property
    def client(self) -> Replay:
        if reason := why_unavailable(self.backend):
            self.skipTest(reason)
        queue = make_queue(self.backend)
        self.addCleanup(queue.close)
        return queue

    def num_items(self) -> int:
        return self.client.size()

    def items(self) -> list[Any]:
        """Takes the items out of the queue. Each is the list of its leaves, as Reverb gives it.

        Its fields can also be read by name, as in `item.observation`.
        """
        return [_Leaves.of(item) for item in drain(self.client)]

    def run_test_adder(
        self,
        adder: Adder,
        first: dm_env.TimeStep,
        steps: Sequence[Any],
        expected_items: Sequence[Any],
        signature: NestedSpec,
        pack_expected_items: bool = False,
        stack_sequence_fields: bool = True,
        repeat_episode_times: int = 1,
        end_behavior: EndBehavior = EndBehavior.ZERO_PAD,
        item_transform: Callable[[Sequence[Any]], Any] | None = None,
    ) -> None:
        """Feeds an episode to `adder`, and compares the leaves of its items to six decimals.

        Args:
            steps: Tuples `(action, timestep)` or `(action, timestep, extras)`.
            signature: What the items must fit: the adder's `item_spec` or `signature`.
            pack_expected_items: Has no effect, as in Acme.
            stack_sequence_fields: Whether each expected item is a list of rows, to be stacked.
            repeat_episode_times: How often the episode is fed.
            end_behavior: Has no effect. In Acme it turns off a count of Reverb's episodes.
            item_transform: Turns the list of an item's leaves into what is compared.
        """
        __tracebackhide__ = True
        if not steps:
            raise UsageError("steps is empty, but an episode has at least one step.")
        for _ in range(repeat_episode_times):
            Episode(first, steps).feed(adder)
        close(adder)
        items = drain(self.client)
        observed = [item_transform(tree.flatten(i)) for i in items] if item_transform else items
        observed = as_floats(observed)
        expected = [_stacked(item) if stack_sequence_fields else item for item in expected_items]
        for index, item in enumerate(observed[: len(expected)]):
            observed[index], expected[index] = _aligned(item, expected[index])
        assert_items_equal(observed, expected, tolerance=_SIX_DECIMALS)
        for index, item in enumerate(items):
            _assert_fits(item, signature, f"items[{index}]")


class _Leaves(list[Any]):
    _item: Any = None

    @classmethod
    def of(cls, item: Any) -> "_Leaves":
        leaves = cls(tree.flatten(item))
        leaves._item = item
        return leaves

    def __getattr__(self, name: str) -> Any:
        if name not in getattr(self._item, "_fields", ()):
            raise AttributeError(f"The item has no field {name!r}.")
        return getattr(self._item, name)


def _stacked(rows: Sequence[Any]) -> Any:
    columns = zip(*map(tree.flatten, rows), strict=True)
    return tree.unflatten_as(rows[0], [np.stack(column) for column in columns])


def _aligned(observed: Any, expected: Any) -> tuple[Any, Any]:
    """Both in the structure of `observed`. On either side, one number stands for a whole array."""
    found, wanted = tree.flatten(observed), tree.flatten(expected)
    if len(found) != len(wanted):
        return observed, as_floats(expected)

    def spread(leaves: Sequence[Any], others: Sequence[Any]) -> Any:
        pairs = zip(leaves, others, strict=True)
        arrays = [np.full(np.shape(a) or np.shape(b), a, np.float64) for a, b in pairs]
        return tree.unflatten_as(observed, arrays)

    return spread(found, wanted), spread(wanted, found)


def _assert_fits(item: Any, signature: NestedSpec, name: str) -> None:
    __tracebackhide__ = True
    leaves, specs = list(named_leaves(item)), list(map(ArraySpec.like, tree.flatten(signature)))
    if len(leaves) != len(specs):
        raise AssertionError(f"{name} has {len(leaves)} leaves; the signature has {len(specs)}.")
    for (path, leaf), spec in zip(leaves, specs, strict=True):
        # A table without a signature, as this one is, stores integer rewards as float64.
        widened = path.startswith((".reward", ".discount")) and spec.dtype.kind != "f"
        sizes = zip(spec.shape, leaf.shape, strict=False)
        if (
            leaf.dtype not in (spec.dtype, np.float64 if widened else spec.dtype)
            or leaf.ndim != len(spec.shape)
            or any(size not in (None, found) for size, found in sizes)
        ):
            raise AssertionError(
                f"{name}{path} is {leaf.dtype} of shape {leaf.shape}; "
                f"the signature says {spec.dtype} of shape {spec.shape}."
            )
