"""Sonnet modules, and functions that build, copy and unroll them."""

from berus.networks.action_heads import (
    ActionBox,
    ActionHead,
    CategoricalHead,
    GaussianHead,
    NestedHead,
    action_head,
)
from berus.networks.building import (
    build,
    clone,
    copy_weights,
    trainable_variables,
    unbatched_spec,
    variables_of,
    zero_batch,
)
from berus.networks.curiosity import DistillationNetwork, DynamicsNetwork, InverseNetwork
from berus.networks.encoder import (
    ObservationEncoder,
    channels_last,
    flat_floats,
    flat_size,
    float_leaves,
    input_leaves,
    make_mlp,
)
from berus.networks.ensemble import Critics, QEnsemble, StackedMLP
from berus.networks.influence import InfluenceNetwork
from berus.networks.policy_value import (
    Activation,
    PolicyValueNetwork,
    PolicyValueOutputs,
    make_torso,
)
from berus.networks.q_network import QNetwork, dueling_values
from berus.networks.recurrence import FadingMemory, unroll
from berus.networks.scale_free import FourierFeatureLayer, MaxAbsLinear, PopArtHead, normalized_relu
from berus.networks.statistics import PerEnvironment, RunningMoments, SeenScale
from berus.networks.value_iteration import ValueIterationNetwork
from berus.networks.whitening import Standardizer, Whitener
from berus.networks.world_model import LatentModel, Prediction, StepModel

__all__ = [
    "ActionBox",
    "ActionHead",
    "Activation",
    "CategoricalHead",
    "Critics",
    "DistillationNetwork",
    "DynamicsNetwork",
    "FadingMemory",
    "FourierFeatureLayer",
    "GaussianHead",
    "InfluenceNetwork",
    "InverseNetwork",
    "LatentModel",
    "MaxAbsLinear",
    "NestedHead",
    "ObservationEncoder",
    "PerEnvironment",
    "PolicyValueNetwork",
    "PolicyValueOutputs",
    "PopArtHead",
    "Prediction",
    "QEnsemble",
    "QNetwork",
    "RunningMoments",
    "SeenScale",
    "StackedMLP",
    "Standardizer",
    "StepModel",
    "ValueIterationNetwork",
    "Whitener",
    "action_head",
    "build",
    "channels_last",
    "clone",
    "copy_weights",
    "dueling_values",
    "flat_floats",
    "flat_size",
    "float_leaves",
    "input_leaves",
    "make_mlp",
    "make_torso",
    "normalized_relu",
    "trainable_variables",
    "unbatched_spec",
    "unroll",
    "variables_of",
    "zero_batch",
]
