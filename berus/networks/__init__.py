"""Sonnet modules."""

from berus.networks._building import build, clone, copy_weights
from berus.networks._encoder import ObservationEncoder
from berus.networks._q_network import QNetwork
from berus.networks._statistics import PerEnvironment, RunningMoments
from berus.networks._value_iteration import ValueIterationNetwork

__all__ = [
    "ObservationEncoder",
    "PerEnvironment",
    "QNetwork",
    "RunningMoments",
    "ValueIterationNetwork",
    "build",
    "clone",
    "copy_weights",
]
