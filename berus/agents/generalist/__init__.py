"""One agent for tasks of unknown units, encoding, noise, and need of memory or exploration.

`agent.py` has the options, the acting and the losses. `inputs.py` and `memory.py` make what
`network.py` reads. `novelty.py` gives the explorer its reward, and `policy.py` decides which
episodes it plays.
"""

from .agent import Generalist, GeneralistConfig

__all__ = ["Generalist", "GeneralistConfig"]
