"""Monte Carlo tree search by the PUCT rule, in any deterministic model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

__all__ = ["Node", "puct", "search"]


@dataclasses.dataclass
class Node:
    """A state, and the step that led to it."""

    state: Any
    """Whatever the model needs to take a step from here."""
    prior: list[float]
    """The prior probability of each action. One with 0 is never tried."""
    value: float
    """The first estimate, and then the mean of all that were backed up through here."""
    reward: float = 0.0
    discount: float = 1.0
    """It includes gamma."""
    last: bool = False
    """Whether the episode ends here, so that the node is never expanded."""
    visits: int = 1
    children: dict[int, "Node"] = dataclasses.field(default_factory=dict)

    @property
    def q(self) -> float:
        """The value of the step that led here."""
        return self.reward + self.discount * self.value

    def visit_counts(self) -> list[int]:
        """How many simulations took each action from here."""
        children = self.children
        return [children[a].visits if a in children else 0 for a in range(len(self.prior))]


def search(root: Node, step: Callable[[Any, int], Node], simulations: int, weight: float) -> None:
    """Grows the tree under `root` by at most one node a simulation.

    Args:
        root: The node of the present state.
        step: The model: from a state and an action to a new node. It must not change the state.
        simulations: How many times to select, expand and back up.
        weight: The weight of the prior. It is relative to the range of the values in the tree, so
            that it suits rewards of any size.
    """
    low = high = root.value
    for _ in range(simulations):
        # Select down to an untried action, which is expanded, or to the end of an episode.
        path, expanded = [root], False
        while not (expanded or path[-1].last):
            node = path[-1]
            action = puct(node, weight * (high - low or 1.0))
            if expanded := action not in node.children:
                node.children[action] = step(node.state, action)
            path.append(node.children[action])

        # Back the leaf's value up. A new node already counts one visit.
        leaf = path.pop()
        leaf.visits += not expanded
        value = leaf.q
        low, high = min(low, value), max(high, value)
        for node in reversed(path):
            node.visits += 1
            node.value += (value - node.value) / node.visits
            value = node.reward + node.discount * value
            low, high = min(low, node.q), max(high, node.q)


def puct(node: Node, weight: float) -> int:
    """The action with the highest `Q + weight * prior * sqrt(visits) / (1 + its visits)`.

    The Q of an untried action is the value of `node`.
    """
    scale = weight * math.sqrt(node.visits)

    def score(action: int) -> float:
        child, prior = node.children.get(action), node.prior[action]
        if child is None:
            return node.value + scale * prior if prior else -math.inf
        return child.q + scale * prior / (1 + child.visits)

    return max(range(len(node.prior)), key=score)
