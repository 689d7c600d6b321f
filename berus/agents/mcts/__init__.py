"""Search that improves a policy, and networks that learn from the search."""

from .agent import MCTS, MCTSConfig

__all__ = ["MCTS", "MCTSConfig"]
