"""An agent for small tasks whose observations recur exactly, as most of bsuite's do.

`agent.py` has the options, the network and the loss. `policy.py` adds the exploration bonus while
acting, from the counts in `visit_counts.py`.
"""

from .agent import BsuiteSpecialist, BsuiteSpecialistConfig
from .policy import CountBonusPolicy, CountBonusSettings

__all__ = ["BsuiteSpecialist", "BsuiteSpecialistConfig", "CountBonusPolicy", "CountBonusSettings"]
