"""Linear Sarsa with dutch traces."""

from .agent import SarsaLambda, SarsaLambdaConfig

__all__ = ["SarsaLambda", "SarsaLambdaConfig"]
