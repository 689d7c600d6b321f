"""Monte Carlo tree search, guided by policy and value networks that learn from it.

`agent.py` has the options, the networks and the losses, `policy.py` acts by searching, and
`search.py` is the search itself.
"""

from .agent import MCTS, MCTSConfig
from .policy import SearchPolicy, SearchSettings

__all__ = ["MCTS", "MCTSConfig", "SearchPolicy", "SearchSettings"]
