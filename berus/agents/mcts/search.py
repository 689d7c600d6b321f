"""Tree search by the PUCT rule, over any model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass
class Node:
    """A state, and the step that led to it."""

    state: Any
    prior: list[float]
    """The chance of each action. One with none is never tried."""
    value: float
    """The first estimate, and then the mean of all that were backed up through here."""
    reward: float = 0.0
    discount: float = 1.0
    """With gamma."""
    last: bool = False
    visits: int = 1
    children: dict[int, "Node"] = dataclasses.field(default_factory=dict)

    @property
    def q(self) -> float:
        """The value of the step that led here."""
        return self.reward + self.discount * self.value

    def visit_counts(self) -> list[int]:
        children = self.children
        return [children[a].visits if a in children else 0 for a in range(len(self.prior))]


def search(root: Node, step: Callable[[Any, int], Node], simulations: int, weight: float) -> None:
    """Grows the tree under `root` by at most one node a simulation.

    `step(state, action)` must leave `state` as it is. `weight` is that of the prior, against values
    that are scaled to the range seen in the tree, so that it suits rewards of any size.
    """
    low = high = root.value
    for _ in range(simulations):
        path, grown = [root], False
        while not (grown or path[-1].last):
            node = path[-1]
            action = _most_promising(node, weight * (high - low or 1.0))
            if grown := action not in node.children:
                node.children[action] = step(node.state, action)
            path.append(node.children[action])
        leaf = path.pop()
        leaf.visits += not grown
        value = leaf.q
        low, high = min(low, value), max(high, value)
        for node in reversed(path):
            node.visits += 1
            node.value += (value - node.value) / node.visits
            value = node.reward + node.discount * value
            low, high = min(low, node.q), max(high, node.q)


def _most_promising(node: Node, weight: float) -> int:
    scale = weight * math.sqrt(node.visits)

    def score(action: int) -> float:
        child, prior = node.children.get(action), node.prior[action]
        if child is None:
            return node.value + scale * prior if prior else -math.inf
        return child.q + scale * prior / (1 + child.visits)

    return max(range(len(node.prior)), key=score)
