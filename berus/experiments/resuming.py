"""What a command asks for, completed from a stored run, and how the two differ."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from berus.agents.runtime.registry import BUILT_IN
from berus.environments.source import EnvironmentSource
from berus.errors import UsageError
from berus.experiments.agents import AgentSource, as_json, is_plain
from berus.fingerprint import fingerprint
from berus.run_record import VERSION_1, RunRecord, current_versions
from berus.scorecard.redaction import without_secrets

_FIXED = ("seed", "replay", "episodes", "stop_when_solved", "envs", "players", "shared_weights")
"""The settings that cannot change within a run."""
_PARTS = ("agent", "environment")


class Plan(NamedTuple):
    """One way to carry out a command: as a new run, or with the options of the stored one."""

    record: RunRecord
    resumes: bool
    settings: dict[str, Any]
    """The stored settings that the user did not name, where they are not the defaults."""
    options: dict[str, Any]
    """Likewise, the options of the agent."""
    player_options: dict[str, dict[str, Any]]
    implied: dict[str, Any]
    """What a record means that lacks an option, which was added to the agent later."""
    known: list[str] | None
    """The options that the agent has now; None if it takes any."""
    former_digests: frozenset[str | None]
    """How a record of version 1 would name the same code."""

    @property
    def note(self) -> str | None:
        options = {k: without_secrets(k, v) for k, v in as_json(self.options).items()}
        listing = ", ".join(f"{k}={json.dumps(v)}" for k, v in (self.settings | options).items())
        return f"Using the stored options: {listing}." if listing else None

    def conflicts(self, old: RunRecord) -> list[str]:
        """What makes `old` another run."""
        new = self.record
        if old.kind != new.kind:
            return [f"it is a {old.kind} run"]
        for part in _PARTS:
            was, now = getattr(old, part), getattr(new, part)
            # The same code with the same options is the same thing, by whichever path it is named.
            same_code = getattr(old, f"{part}_digest") and not self._is_edited(old, part)
            if was != now and not (same_code and was.partition("?")[2] == now.partition("?")[2]):
                return changed_settings({part: was}, {part: now})
        if (old.actors is None) != (new.actors is None):
            [change] = changed_settings({"actors": old.actors}, {"actors": new.actors})
            return [f"{change}. To go on from its weights, use --init-from and another --out."]
        before, after = ({name: getattr(run, name) for name in _FIXED} for run in (old, new))
        if old.agent_digest is not None and old.agent_digest == new.agent_digest:
            before["players"], after["players"] = map(_built_in, (old.players, new.players))
        kept = {k: v for k, v in old.config.items() if self.known is None or k in self.known}
        return changed_settings(before, after) + changed_settings(self.implied | kept, new.config)

    def edits(self, old: RunRecord) -> dict[str, str]:
        """For "agent" and "environment", a line if its code is not that of `old`."""
        players = " or of a player," if old.players else ""
        return {
            part: f"the code of {getattr(self.record, part)},{players * (part == 'agent')} or of a "
            "module that it imports, has changed"
            for part in _PARTS
            if self._is_edited(old, part)
        }

    def _is_edited(self, old: RunRecord, part: str) -> bool:
        was, now = (getattr(run, f"{part}_digest") for run in (old, self.record))
        return bool(was != now and was not in self.former_digests)


class Plans(NamedTuple):
    """Both ways. One may be a mistake and the other not, since some options need others."""

    fresh: Plan | UsageError
    resumed: Plan | UsageError | None

    @classmethod
    def of(cls, make: Callable[[RunRecord | None], Plan], stored: RunRecord | None) -> "Plans":
        def attempt(record: RunRecord | None) -> Plan | UsageError:
            try:
                return make(record)
            except UsageError as error:
                return error

        plans = cls(attempt(None), None if stored is None else attempt(stored))
        if not isinstance(plans.resumed, Plan):
            plans.start()
        return plans

    def start(self) -> Plan:
        if isinstance(self.fresh, UsageError):
            raise self.fresh
        return self.fresh


class Code(NamedTuple):
    """What a run is made of, with the hashes of the user's part in it."""

    agent: AgentSource
    environment: EnvironmentSource | None
    players: Mapping[str, AgentSource]
    agent_digest: str | None
    environment_digest: str | None
    former_digests: frozenset[str | None]

    @classmethod
    def of(
        cls,
        agent: AgentSource,
        environment: EnvironmentSource | None = None,
        players: Mapping[str, AgentSource] | None = None,
    ) -> "Code":
        """It loads the user's code."""
        players, digest = players or {}, agent.digest()
        if any(player.code for player in players.values()):
            parts = [digest or agent.name, *(players[name].digest() for name in sorted(players))]
            digest = fingerprint(repr(parts).encode())
        other = None if environment is None else environment.digest()
        codes = [source.code for source in (agent, environment) if source and source.code]
        former = [VERSION_1 + d for code in codes for d in code.version_1_digests()]
        unhashed = [] if agent.code else [None]  # Version 1 did not hash players.
        return cls(agent, environment, players, digest, other, frozenset([*former, *unhashed]))


def plan_run(
    code: Code, options: Mapping[str, Any], named: Mapping[str, Any], stored: RunRecord | None
) -> Plan:
    """`named` has fields of the record, with None for those that the user left out."""
    agent, environment, players = code.agent, code.environment, code.players
    base = RunRecord(agent=agent.name, config={})
    settings = {
        name: getattr(stored, name)
        for name, value in named.items()
        if value is None and stored and getattr(stored, name) != getattr(base, name)
    }
    record = dataclasses.replace(
        base, **settings, **{name: value for name, value in named.items() if value is not None}
    )
    digests = {code.agent_digest, *code.former_digests} - {None}
    inherited = {}
    if stored and (stored.agent == agent.name or stored.agent_digest in digests):
        inherited = _inherited(agent, stored.config, stored.objects, options)
    config = dataclasses.replace(agent, replay=record.replay).config({**inherited, **options})
    player_options = {
        name: _inherited(player, stored.player_configs[name], [], {})
        for name, player in players.items()
        if stored and name in stored.player_configs and stored.players[name] == player.name
    }
    record = dataclasses.replace(
        record,
        kind="bsuite" if environment is None else "training",
        agent_digest=code.agent_digest,
        has_agent_copy=agent.text is not None,
        config=as_json(config),
        objects=[name for name, value in config.items() if not is_plain(value)],
        versions=current_versions(record.replay),
        environment=None if environment is None else environment.name,
        environment_digest=code.environment_digest,
        players={name: player.name for name, player in players.items()},
        player_configs={
            name: {k: v for k, v in own.items() if is_plain(v)}
            for name, player in players.items()
            for own in [player.config(player_options.get(name, {}))]
        },
    )
    return Plan(
        record=record,
        resumes=stored is not None,
        settings=settings,
        options=inherited,
        player_options=player_options,
        implied=as_json(agent.defaults() | agent.values_before()),
        known=agent.option_names(),
        former_digests=code.former_digests,
    )


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A line for each name whose JSON value differs."""

    def shown(settings: Mapping[str, Any], name: str) -> str:
        return json.dumps(settings[name], sort_keys=True) if name in settings else "not set"

    pairs = {name: (shown(old, name), shown(new, name)) for name in {**old, **new}}
    return [f"{name}: was {was}, is now {now}" for name, (was, now) in pairs.items() if was != now]


def _built_in(players: Mapping[str, str]) -> dict[str, str]:
    """The hash stands for the others, by whichever path they are named."""
    return {agent: name if name in BUILT_IN else "your code" for agent, name in players.items()}


def _inherited(
    agent: AgentSource, stored: Mapping[str, Any], objects: list[str], named: Mapping[str, Any]
) -> dict[str, Any]:
    """The options that, with `named` and today's defaults, make the agent that was stored."""
    defaults, known = as_json(agent.defaults()), agent.option_names()
    options = {
        name: value
        for name, value in {**agent.values_before(), **stored}.items()
        if name not in named and (known is None or name in known)
        if name not in defaults or defaults[name] != value
    }
    for name in options.keys() & objects:
        raise UsageError(f"{name} was a Python object, which is not stored. Pass it again")
    return options
