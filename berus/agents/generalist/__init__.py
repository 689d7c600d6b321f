"""One agent for tasks of unknown units, encoding, noise, and need of memory or exploration.

`agent.py` picks one of two learners, which have the acting and the losses: `q_learner.py` or
`actor_critic.py`. `base.py` has what they share, and `config.py` the options. `inputs.py`,
`memory.py` and `actions.py` make what the networks read. `novelty.py` gives the explorer its
reward, and `policy.py` decides which episodes it plays.
"""

from .agent import Generalist
from .config import GeneralistConfig

__all__ = ["Generalist", "GeneralistConfig"]
