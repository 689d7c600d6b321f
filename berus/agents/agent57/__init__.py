"""r2d2 with a family of policies, from the greedy to the curious, and a bandit to choose one.

`agent.py` has the options, the networks and the losses. `policy.py` picks each episode's arm and
computes the intrinsic reward while acting, with what is in `bandit.py` and `novelty.py`.
"""

from .agent import Agent57, Agent57Config, SplitQNetwork
from .policy import NoveltyPolicy

__all__ = ["Agent57", "Agent57Config", "NoveltyPolicy", "SplitQNetwork"]
