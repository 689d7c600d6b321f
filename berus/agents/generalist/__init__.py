"""One agent for tasks of unknown scale, noise, horizon and need of memory.

`agent.py` has the options, the network and the loss. `policy.py` adds the exploration bonus while
acting, from the counts in `visit_counts.py`.
"""

from .agent import Generalist, GeneralistConfig
from .policy import CountBonusPolicy, CountBonusSettings

__all__ = ["CountBonusPolicy", "CountBonusSettings", "Generalist", "GeneralistConfig"]
