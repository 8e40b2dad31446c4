"""The keys of `task: reinforce`. conf/ has their defaults, and docs/rl.md their meaning."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializeAsAny,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError

from holdover.config.common import Every, RunConfig
from holdover.config.parts import OptionalPart, Part, named, one_of, optional_part
from holdover.config.schema import (
    AnySection,
    Count,
    Decay,
    Flag,
    MissingKey,
    Natural,
    Place,
    Positive,
    Probability,
    Real,
    Section,
)
from holdover.errors import suggest
from holdover.rl import settings
from holdover.rl.agent import BUILT_IN, keys_of
from holdover.rl.algorithm import is_on_policy
from holdover.rl.hindsight.relabelling import SAMPLERS
from holdover.rl.learner import LOSSES, NETWORKS
from holdover.runs.metrics import is_time
from holdover.tasks.reinforce.scores import MAIN_METRICS, OF_EVERY_EPISODE, OF_TRAINING
from holdover.trees import flatten

# These keys are null in conf/, so that a user's agent which extends ours need not take them.
NULL_MEANS_DEFAULT = ("critics", "critic_hidden", "activation", "memory", "memory_size", *NETWORKS)
# A run writes these columns of the log itself, whatever its agent.
COLUMNS = ("epoch", "step", "env_steps", "lr", *MAIN_METRICS, *OF_TRAINING)
_IN_RESULTS = (*OF_EVERY_EPISODE, "val", "episodes", "intervals", "note")
_PREFIXES = ("val_", "test_", "fresh_")  # Such a prefix says which episodes a figure scores.
_CAPACITY_IN_A_TIMING = 30_000  # It must hold an episode, and Atari's may have 27,000 steps.


class AgentSection(Section):
    model_config = ConfigDict(ser_json_inf_nan="constants")  # A clip may be open at one end.

    name: str


def _agent_section(name: str) -> type[Section]:
    """The keys are the agent's arguments. `ReinforceConfig` checks their values."""
    keys: dict[str, Any] = {key: (Any, default) for key, default in keys_of(name).items()}
    keys |= {key: (Any, None) for key in NULL_MEANS_DEFAULT if key in keys}
    keys |= {key: (OptionalPart, None) for key in (*LOSSES, *NETWORKS) if key in keys}
    return create_model(name, __base__=AgentSection, **keys)


def without_other_agents_keys(
    agent: Mapping[str, Any], own: Container[str], asked: Sequence[str]
) -> dict[str, Any]:
    """An `agent` section less the settings that a recipe has for a built-in agent of another kind.

    Args:
        agent: The section's entries.
        own: The keys that are meant for the chosen agent.
        asked: The dotted keys that the user gave. They stay, so that an idle one is refused.
    """
    given = {key.split(".")[1] for key in asked if key.startswith("agent.")}
    others = {key for name in BUILT_IN for key in keys_of(name) if key not in own} - given
    return {key: value for key, value in agent.items() if key not in others}


def _goal_sampler(choice: Any) -> Any:
    options = (*SAMPLERS, "none")
    if isinstance(choice, Mapping) and (section := optional_part(choice)):
        return section
    if choice not in options:
        raise ValueError(f"{choice!r} is not an option; {suggest(choice, options)}")
    return choice


class WrapperSection(Part):
    only: Literal["train", "test"] | None = None


def _loggable(keys: tuple[str, ...]) -> tuple[str, ...]:
    for key in keys:
        if key in (*COLUMNS, *_IN_RESULTS) or is_time(key) or key.startswith(_PREFIXES):
            raise ValueError(f"the log has its own use for the name {key}; rename it in a wrapper")
    return tuple(dict.fromkeys(keys))


class EnvSection(Section):
    id: str | None
    target: str | None = Field(alias="_target_", default=None)
    given: str | None = None
    captured: dict[str, Any] | None = None
    kwargs: dict[str, JsonValue]
    max_episode_steps: Count | None
    wrappers: tuple[Annotated[WrapperSection, AfterValidator(named)], ...] = ()
    stateful: Flag | None = None
    log: Annotated[tuple[str, ...], AfterValidator(_loggable)] = ()
    success: Literal["last", "any"] = "last"
    lean_step: Flag = True  # The lean step changes no result, so older runs get it too.

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.id and self.target:
            raise ValueError("give env.id or env._target_, not both; add env.id=null")
        if not (self.id or self.target or self.given):
            raise MissingKey("name an environment, for example env.id=Pendulum-v1")
        return self

    def plain(self) -> dict[str, Any]:
        unset = {key for key in ("target", "given", "captured") if getattr(self, key) is None}
        return self.model_dump(mode="json", by_alias=True, exclude=unset)


class ReplaySection(Section):
    capacity: Annotated[Count, Field(le=2**30)] | None
    her: Annotated[str | SerializeAsAny[Part], BeforeValidator(_goal_sampler)]
    k: Positive | None
    info_bytes: Count | None
    moved_weight: Positive | None
    prioritized: Flag
    alpha: Probability | None
    beta: Probability | None
    epsilon: Positive | None
    n_step: Annotated[Count, Field(le=1000)] = 1
    past_goals: Probability | None = None
    preload: Place | None = None
    preload_episodes: Natural | None = None
    preload_differs: Flag | None = None
    window: Annotated[Count, Field(le=1000)] | None = None
    random_shift: Annotated[Natural, Field(le=1000)] | None = None
    sampler: OptionalPart = None
    buffer: OptionalPart = None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        for key in ("k", "info_bytes", "moved_weight", "past_goals"):
            if self.her == "none" and getattr(self, key) is not None:
                raise ValueError(f"replay.{key} has no effect with replay.her=none; leave it null")
        for key in ("preload_episodes", "preload_differs"):
            if getattr(self, key) and not self.preload:
                raise ValueError(f"replay.{key} has no effect without replay.preload=PATH")
        if self.sampler and (self.prioritized or self.moved_weight):
            key = "prioritized" if self.prioritized else "moved_weight"
            raise ValueError(f"replay.{key} has no effect beside replay.sampler; leave one out")
        if self.priority_settings() and not self.prioritized:
            key = next(iter(self.priority_settings()))
            raise ValueError(f"replay.{key} has no effect without replay.prioritized=true")
        return self

    def priority_settings(self) -> dict[str, float]:
        return {k: v for k, v in self if k in ("alpha", "beta", "epsilon") and v is not None}


class CycleSection(Section):
    cycles_per_epoch: Count
    steps_per_cycle: Natural
    updates_per_cycle: Count
    random_steps: Natural
    random_decay: Natural = 0
    patience: Count | None = None
    envs: Annotated[Count, Field(le=2**16)]
    overlap: Flag
    collector: OptionalPart = None


class EpisodeEval(Every):
    episodes: Annotated[Count, Field(le=100_000)]


class ReinforceConfig(RunConfig):
    stop_at: Real | None
    stop_confidence: Annotated[Real, Field(gt=0.5, lt=1)] | None = None
    ema: Decay | None = None
    eval: EpisodeEval
    agent: Annotated[AnySection, one_of({name: _agent_section(name) for name in BUILT_IN})]
    env: EnvSection
    replay: ReplaySection
    rl: CycleSection

    @model_validator(mode="before")
    @classmethod
    def _check_the_agent_as_in_python(cls, entries: Any) -> Any:
        agent = entries.get("agent")
        if not isinstance(agent, Mapping) or agent.get("_target_") or "given" in agent:
            return entries
        if isinstance(name := agent.get("name"), str) and name in BUILT_IN:
            asked = [*entries.get("typed", ()), *entries.get("in_own_files", ())]
            agent = without_other_agents_keys(agent, keys_of(name), asked)
        values = {k: v for k, v in agent.items() if v is not None or k not in NULL_MEANS_DEFAULT}
        return {**entries, "agent": {**agent, **settings.checked(values)}}

    @model_validator(mode="before")
    @classmethod
    def _let_a_named_class_replace_the_recipes_env(cls, entries: Any) -> Any:
        typed, env = entries.get("typed", ()), entries.get("env")
        if "env._target_" in typed and "env.id" not in typed and env.get("_target_"):
            return {**entries, "env": {**env, "id": None}}
        return entries

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if self.rl.steps_per_cycle:
            return self
        if not self.replay.preload or self.replay.preload_episodes == 0:
            raise ValueError("rl.steps_per_cycle=0 trains offline, so add replay.preload=PATH")
        if any(wrapper.only == "train" for wrapper in self.env.wrappers):
            raise ValueError(
                "env.wrappers: offline, one with `only: train` has no effect, because no wrapper "
                "changes recorded data; leave it out"
            )
        return self

    @model_validator(mode="after")
    def _suits_a_built_in_on_policy_agent(self) -> Self:
        """This is found here, so that a sweep can leave such a key to its other agents."""
        kind = BUILT_IN.get(getattr(self.agent, "name", ""))
        values = flatten(self.plain()) if is_on_policy(kind) else {}
        for reason, keys in self.idle_in_rollouts(explores=False):
            for key in (key for key in keys if key in self.typed and values.get(key)):
                raise PydanticCustomError("idle_key", "idle key", {"key": key, "reason": reason})
        return self

    def idle_in_rollouts(self, *, explores: bool) -> Iterator[tuple[str, Sequence[str]]]:
        """The keys that have no effect on an on-policy agent, each with the reason.

        Args:
            explores: Whether the run adds noise or random actions to the agent's own.
        """
        of_replay = {key for key in self.typed if key.startswith("replay.")} - {"replay.window"}
        yield (
            "on an agent that learns from rollouts",
            [*sorted(of_replay), "rl.overlap", "rl.patience"],
        )
        of_updates = ["batch_size", "rl.updates_per_cycle"]
        yield "on rollouts, where agent.minibatches and agent.passes set the updates", of_updates
        if not explores:
            of_exploring = ["rl.random_steps", "rl.random_decay"]
            yield "on an agent that explores by its own policy", of_exploring

    @property
    def may_be_chosen(self) -> bool:
        """Whether the episodes of each epoch's evaluation may have a say in the final agent.

        They may stop it, a callback may act on their scores, and they may have chosen the run
        whose weights it starts from.
        """
        return self.stop_at is not None or bool(self.early_stop or self.callbacks or self.init_from)

    @property
    def follows_horizon(self) -> bool:
        """Whether something beside the rate moves with the horizon, as priorities' beta does."""
        return self.replay.prioritized

    def for_timing(self) -> Self:
        """Both precisions are held at once, and a replay of images may fill most of the memory."""
        if self.replay.preload:
            return super().for_timing()
        capacity = min(self.replay.capacity or _CAPACITY_IN_A_TIMING, _CAPACITY_IN_A_TIMING)
        replay = self.replay.model_copy(update={"capacity": capacity})
        return super().for_timing().model_copy(update={"replay": replay})

    def plain(self) -> dict[str, Any]:
        return super().plain() | {"env": self.env.plain(), "agent": self.agent.plain()}
