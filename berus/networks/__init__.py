"""Sonnet modules."""

from berus.networks._building import build, clone, copy_weights
from berus.networks._encoder import ObservationEncoder
from berus.networks._q_network import QNetwork

__all__ = ["ObservationEncoder", "QNetwork", "build", "clone", "copy_weights"]
