"""True online Sarsa(lambda), and the tile coding that gives it its features."""

from .agent import LinearPolicy, SarsaLambda, SarsaLambdaConfig, SarsaLambdaPolicy
from .tile_coding import TileCoder

__all__ = ["LinearPolicy", "SarsaLambda", "SarsaLambdaConfig", "SarsaLambdaPolicy", "TileCoder"]
