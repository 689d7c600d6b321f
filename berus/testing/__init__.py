"""What users need to test their own adders, actors and agents: no server, TensorFlow or pytest."""

from typing import TYPE_CHECKING

from berus.lazy import lazy_exports

if TYPE_CHECKING:
    from berus.testing.actor_contract import check_actor
    from berus.testing.adder_contract import check_adder
    from berus.testing.agent_contract import check_agent
    from berus.testing.comparison import assert_items_equal
    from berus.testing.episodes import (
        get_specs,
        make_episode,
        make_multi_agent_episode,
        make_sequence,
        make_trajectory,
        multi_agent_spec,
    )
    from berus.testing.fake_transitions import (
        transition_dataset,
        transition_dataset_from_spec,
        transition_iterator,
        transition_iterator_from_spec,
    )
    from berus.testing.fakes import (
        ContinuousEnvironment,
        DiscreteEnvironment,
        FakeActor,
        FakeEnvironment,
        FakeLearner,
        FakeVariableSource,
        NestedDiscreteEnvironment,
        fake_atari_wrapped,
    )
    from berus.testing.items import assert_adder_writes, collect_items, drain
    from berus.testing.mixin import AdderTestMixin

__all__ = [
    "AdderTestMixin",
    "ContinuousEnvironment",
    "DiscreteEnvironment",
    "FakeActor",
    "FakeEnvironment",
    "FakeLearner",
    "FakeVariableSource",
    "NestedDiscreteEnvironment",
    "assert_adder_writes",
    "assert_items_equal",
    "check_actor",
    "check_adder",
    "check_agent",
    "collect_items",
    "drain",
    "fake_atari_wrapped",
    "get_specs",
    "make_episode",
    "make_multi_agent_episode",
    "make_sequence",
    "make_trajectory",
    "multi_agent_spec",
    "transition_dataset",
    "transition_dataset_from_spec",
    "transition_iterator",
    "transition_iterator_from_spec",
]

# Every run of pytest imports this package for its plugin, so it loads nothing until it is used.
_MODULES = {
    "actor_contract": ["check_actor"],
    "adder_contract": ["check_adder"],
    "agent_contract": ["check_agent"],
    "comparison": ["assert_items_equal"],
    "episodes": [
        "get_specs",
        "make_episode",
        "make_multi_agent_episode",
        "make_sequence",
        "make_trajectory",
        "multi_agent_spec",
    ],
    "fake_transitions": [
        "transition_dataset",
        "transition_dataset_from_spec",
        "transition_iterator",
        "transition_iterator_from_spec",
    ],
    "fakes": [
        "ContinuousEnvironment",
        "DiscreteEnvironment",
        "FakeActor",
        "FakeEnvironment",
        "FakeLearner",
        "FakeVariableSource",
        "NestedDiscreteEnvironment",
        "fake_atari_wrapped",
        "fakes",
    ],
    "items": ["assert_adder_writes", "collect_items", "drain"],
    "mixin": ["AdderTestMixin"],
}

__getattr__ = lazy_exports(
    __name__, {name: f"{__name__}.{home}" for home, names in _MODULES.items() for name in names}
)
