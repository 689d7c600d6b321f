"""Swaps one tensor for another in a graph that is being traced."""

from typing import Any

from berus.agents.policy import Tensor


def can_rewire(op: Any) -> bool:
    """The method is private. Without it a graph stays as it is, and learns the same."""
    return hasattr(op, "_update_input")


def replace_tensor(old: Tensor, new: Tensor) -> None:
    """Has every op that reads `old` read `new`. A tensor that nothing reads is never built."""
    for reader in old.consumers():
        for position, tensor in enumerate(reader.inputs):
            if tensor is old:
                reader._update_input(position, new)
