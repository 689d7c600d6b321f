"""Decides whether a command continues a stored run, and fills in the options that it left out."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from berus.agents.runtime.registry import BUILT_IN
from berus.environments.source import EnvironmentSource
from berus.errors import UsageError
from berus.experiments.agents import AgentSource, as_json, is_plain
from berus.fingerprint import describe_code, fingerprint
from berus.run_record import DIGEST_VERSION, VERSION_1, RunRecord, current_versions
from berus.scorecard.redaction import without_secrets

_FIXED = (
    *("seed", "replay", "episodes", "stop_when_solved", "mnist_pixels"),
    *("envs", "players", "shared_weights", "action_mask", "readings"),
    "demonstration_share",
)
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
    """The value to assume for an option that a record lacks, because it was added later."""
    known: list[str] | None
    """The options that the agent has now; None if it takes any."""
    former_digests: frozenset[str | None]
    """The hashes that a record of version 1 would hold for the same code."""
    parts_using_berus: frozenset[str]
    """Which of "agent" and "environment" hold classes or functions of berus."""
    options_using_berus: dict[str, Any]
    """The options that do, as the record has them."""

    @property
    def note(self) -> str | None:
        """Tells the user which stored options are taken over, if any are."""
        options = {k: without_secrets(k, v) for k, v in as_json(self.options).items()}
        listing = ", ".join(f"{k}={json.dumps(v)}" for k, v in (self.settings | options).items())
        return f"Using the stored options: {listing}." if listing else None

    def conflicts(self, old: RunRecord) -> list[str]:
        """A line for each difference that keeps this plan from resuming `old`."""
        new = self.record
        if old.kind != new.kind:
            return [f"it is a {old.kind} run"]
        for part in _PARTS:
            was, now = getattr(old, part), getattr(new, part)
            # The same code with the same options is the same thing, by whichever path it is named.
            same_code = getattr(old, f"{part}_digest") and self._has_same_digest(old, part)
            if was != now and not (same_code and was.partition("?")[2] == now.partition("?")[2]):
                return changed_settings({part: was}, {part: now})
        if (old.actors is None) != (new.actors is None):
            [change] = changed_settings({"actors": old.actors}, {"actors": new.actors})
            return [f"{change}. To go on from its weights, use --init-from and another --out."]
        for kind in "dataset", "demonstrations":
            if getattr(old, f"{kind}_digest") != getattr(new, f"{kind}_digest"):
                was, now = getattr(old, kind), getattr(new, kind)
                changed = changed_settings({kind: was}, {kind: now})
                return changed or [f"the episodes in {now} have changed"]
        before, after = ({name: getattr(run, name) for name in _FIXED} for run in (old, new))
        if old.agent_digest is not None and old.agent_digest == new.agent_digest:
            before["players"], after["players"] = map(_built_in, (old.players, new.players))
        config = _with_current_hashes(old, self.options_using_berus)
        kept = {k: v for k, v in config.items() if self.known is None or k in self.known}
        return changed_settings(before, after) + changed_settings(self.implied | kept, new.config)

    def edits(self, old: RunRecord) -> dict[str, str]:
        """For "agent" and "environment", a line if its code is not that of `old`."""
        players = " or of a player," if old.players else ""
        return {
            part: f"the code of {getattr(self.record, part)},{players * (part == 'agent')} or of a "
            "module that it imports, has changed"
            for part in _PARTS
            if not (self._has_same_digest(old, part) or self._is_unverifiable(old, part))
        }

    def unverifiable(self, old: RunRecord) -> list[str]:
        """The names of the code and options whose hashes in `old` neither prove nor refute an edit.

        Before version 3, such a hash also covered berus's module names and inherited options, so
        it cannot be computed again. Refusing the run would lose it, so it counts as unedited.
        """
        parts = [part for part in _PARTS if self._is_unverifiable(old, part)]
        config = _with_current_hashes(old, self.options_using_berus)
        options = [name for name, value in config.items() if value != old.config[name]]
        return [getattr(self.record, part) for part in parts] + options

    def _has_same_digest(self, old: RunRecord, part: str) -> bool:
        was, now = (getattr(run, f"{part}_digest") for run in (old, self.record))
        return bool(was == now or was in self.former_digests)

    def _is_unverifiable(self, old: RunRecord, part: str) -> bool:
        is_outdated = old.digest_version < DIGEST_VERSION and getattr(old, f"{part}_digest")
        differs = not self._has_same_digest(old, part)
        return bool(is_outdated) and differs and part in self.parts_using_berus


class Plans(NamedTuple):
    """The plan for a new run, and the one for resuming if a run is stored.

    Either may be an error while the other is valid, since some options depend on others.
    """

    fresh: Plan | UsageError
    resumed: Plan | UsageError | None

    @classmethod
    def of(cls, make: Callable[[RunRecord | None], Plan], stored: RunRecord | None) -> "Plans":
        """Makes both with `make(record)`. Raises the error if neither can be followed."""

        def attempt(record: RunRecord | None) -> Plan | UsageError:
            try:
                return make(record)
            except UsageError as error:
                return error

        plans = cls(attempt(None), None if stored is None else attempt(stored))
        if not isinstance(plans.resumed, Plan):
            plans.start()
        return plans

    @classmethod
    def like(cls, make: Callable[[RunRecord | None], Plan], template: RunRecord | None) -> "Plans":
        """For a new run, which takes the options that were left out from another run's record."""
        return cls(make(template)._replace(resumes=False), None)

    def start(self) -> Plan:
        """The plan for a new run. Raises its error, if it is one."""
        if isinstance(self.fresh, UsageError):
            raise self.fresh
        return self.fresh


class Code(NamedTuple):
    """The agent, environment and players of a run, with the hashes of the user's code for them."""

    agent: AgentSource
    environment: EnvironmentSource | None
    players: Mapping[str, AgentSource]
    agent_digest: str | None
    environment_digest: str | None
    former_digests: frozenset[str | None]
    parts_using_berus: frozenset[str]

    @classmethod
    def of(
        cls,
        agent: AgentSource,
        environment: EnvironmentSource | None = None,
        players: Mapping[str, AgentSource] | None = None,
    ) -> "Code":
        """Loads the user's code, to hash it."""
        players, digest = players or {}, agent.digest()
        if any(player.code for player in players.values()):
            parts = [digest or agent.name, *(players[name].digest() for name in sorted(players))]
            digest = fingerprint(repr(parts).encode())
        other = None if environment is None else environment.digest()
        codes = [source.code for source in (agent, environment) if source and source.code]
        former = [VERSION_1 + d for code in codes for d in code.version_1_digests()]
        unhashed = [] if agent.code else [None]  # Version 1 did not hash players.
        sources: dict[str, list[AgentSource | EnvironmentSource | None]] = {
            "agent": [agent, *players.values()],
            "environment": [environment],
        }
        using_berus = frozenset(
            part
            for part, own in sources.items()
            if any(source and source.code and source.code.uses_berus() for source in own)
        )
        digests = digest, other, frozenset([*former, *unhashed])
        return cls(agent, environment, players, *digests, using_berus)


def plan_run(
    code: Code, options: Mapping[str, Any], named: Mapping[str, Any], stored: RunRecord | None
) -> Plan:
    """The plan that resumes `stored`, or that starts a new run if `stored` is None.

    Args:
        options: the agent's options that the user named.
        named: fields of the record, with None for those that the user left out.
    """
    agent, environment, players = code.agent, code.environment, code.players
    if environment is None:
        agent.check_learns_online()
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
        before = _with_current_hashes(stored, _options_using_berus(agent.defaults()))
        inherited = _inherited(agent, before, stored.objects, options)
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
        parts_using_berus=code.parts_using_berus,
        options_using_berus=_options_using_berus(config),
    )


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A line for each name whose JSON value differs."""

    def shown(settings: Mapping[str, Any], name: str) -> str:
        return json.dumps(settings[name], sort_keys=True) if name in settings else "not set"

    pairs = {name: (shown(old, name), shown(new, name)) for name in {**old, **new}}
    return [f"{name}: was {was}, is now {now}" for name, (was, now) in pairs.items() if was != now]


def _options_using_berus(options: Mapping[str, Any]) -> dict[str, Any]:
    objects = {name: value for name, value in options.items() if not is_plain(value)}
    return as_json({name: x for name, x in objects.items() if describe_code(x).uses_berus})


def _with_current_hashes(old: RunRecord, options: Mapping[str, Any]) -> dict[str, Any]:
    """The config of `old`, taking from `options` each that differs only in an outdated hash."""

    def without_hashes(value: Any) -> str:
        return re.sub(r' [0-9a-f]{16}"', '"', json.dumps(value, sort_keys=True))

    if old.digest_version >= DIGEST_VERSION:
        return old.config
    return old.config | {
        name: value
        for name, value in options.items()
        if name in old.config and without_hashes(value) == without_hashes(old.config[name])
    }


def _built_in(players: Mapping[str, str]) -> dict[str, str]:
    """Drops the paths of the user's own players, whose hash already identifies them."""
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
