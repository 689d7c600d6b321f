"""r2d2 with a family of policies, from the greedy to the curious, and a bandit to choose."""

from .agent import Agent57, Agent57Config

__all__ = ["Agent57", "Agent57Config"]
