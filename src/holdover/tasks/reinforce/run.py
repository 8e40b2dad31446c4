"""A trained agent."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import serialization
from jax.typing import ArrayLike

from holdover.config import user_code
from holdover.config.compose import parse
from holdover.core.buffers import Tree
from holdover.core.task import Variables
from holdover.errors import UserError, blame
from holdover.report.progress import say
from holdover.report.video import check_video, pace, video
from holdover.rl import Optimizer, Spaces
from holdover.rl.algorithm import is_on_policy
from holdover.rl.driver import Driver, View, filled_in
from holdover.rl.envs.environments import probe, spaces_of
from holdover.rl.envs.jax_envs import jax_env_of
from holdover.rl.envs.repeatability import check_repeatable
from holdover.rl.envs.simulators import FrameRecorder, Simulators, render_without_a_screen
from holdover.rl.recorded.recording import describe_action
from holdover.rl.replay.ring import STORED_SAMPLING_WEIGHT
from holdover.tasks import Inference, Run
from holdover.tasks.bootstrap import FEWEST_UNBOUNDED
from holdover.tasks.evaluation import Evaluation
from holdover.tasks.reinforce.agents import for_own_agent, make_actor
from holdover.tasks.reinforce.config import ReinforceConfig
from holdover.tasks.reinforce.envs import make_env, reader_of, time_limit_of, warn_of_unseen_keys
from holdover.tasks.reinforce.scores import (
    EVERY_EPOCH,
    HELD_OUT,
    Outcome,
    episode_seeds,
    has_held_out_scores,
    intervals_of,
    play_greedily,
    results_of,
)

if TYPE_CHECKING:
    import pandas as pd

_VIDEO_EPISODES = 4


class AgentRun(Run):
    """The run of an agent, which can act without its simulator."""

    @cached_property
    def model(self) -> Any:
        """The algorithm's `model`. It maps an observation to the action, or DQN's values."""
        return getattr(self._driver.algorithm, "model", None)

    @cached_property
    def replay(self) -> Tree:
        """The `size` filled `rows` of the replay ring. The next one would go to `cursor`."""
        if "rollout" in self._metadata:
            raise UserError("replay: this agent learns from rollouts, and keeps none")
        ring = self._checkpoint.read("replay")
        slots: Any = slice(ring["size"])  # A slice copies nothing, and a replay may be large.
        if "frames" in ring:  # Rows that were dropped with their frames leave a gap.
            newest_first = ring["cursor"] - 1 - np.arange(ring["size"])
            slots = np.sort(newest_first % len(ring["rows"]["later"]))
        rows = jax.tree.map(lambda column: column[slots], ring["rows"])
        return Tree(ring | {"rows": rows | {"sampling_weight": rows.get(STORED_SAMPLING_WEIGHT)}})

    def act(
        self,
        observation: Any,
        memory: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        sample: bool = False,
        seed: int | None = None,
    ) -> Any:
        """The greedy action, or a draw from the policy. With a memory it is (action, memory).

        Args:
            observation: One as the environment gives it, or a batch of them.
            memory: What the last call returned, or None at the start of an episode.
            mask: The `info["action_mask"]` that came with the observation, if there are masks.
            sample: Whether to draw. Exploration noise and random actions are no part of the
                policy, so a deterministic one, such as TD3's or DQN's, still acts greedily.
            seed: Makes a draw repeatable. Without it, each call draws anew.
        """
        view = self._view("act", observation, memory, mask)
        if sample:
            with blame("act: seed"):
                entropy = np.random.default_rng(seed).integers(2**32, dtype=np.uint32)
            action, memory = self._sample(self.variables, view, entropy)
        elif seed is None:
            action, memory = self._greedy(self.variables, view)
        else:
            raise UserError("act: a seed has no effect without sample=True")
        # A lone Discrete action is a NumPy integer, which an environment can use as a key.
        action = (
            np.array(action, np.int64)[()] if self._driver.spaces.discrete else np.array(action)
        )
        return action if memory is None else (action, np.array(memory))

    def q(self, observation: Any, action: ArrayLike, memory: ArrayLike | None = None) -> np.ndarray:
        """The return that the critics expect, on average, of taking an action and then acting on.

        Args:
            observation: One as the environment gives it, or a batch of them.
            action: One as the environment takes it, or a batch. One observation goes with many
                actions, and one action with many observations.
            memory: As for `act`.
        """
        spaces, view = self._driver.spaces, self._view("q", observation, memory, None)
        if not hasattr(self._driver.algorithm, "action_value"):
            raise UserError(
                "q: give this agent a method action_value(variables, observation, action)"
            )
        own, (theirs, action) = spaces.batch_shape(view.observation), _checked(action, spaces)
        with blame("q: the observations and the actions differ in number"):
            batch = np.broadcast_shapes(own, theirs)
        view = jax.tree.map(lambda x: np.broadcast_to(x, batch + x.shape[len(own) :]), view)
        action = np.broadcast_to(action, batch + spaces.blank_action.shape)
        return np.array(self._value(self.variables, view, action))[()]

    def episodes(self, *overrides: str) -> "pd.DataFrame":
        """Plays the test episodes, and gives each one's seed, return, length and success.

        The keys of `env.log` are further columns.

        Args:
            overrides: Changes for these episodes, as for `evaluate`.
        """
        import pandas as pd

        with self._evaluating(overrides) as (config, variables):
            return pd.DataFrame(self._test(config, variables))

    def inference(self) -> Inference:
        """From an `observation` to the greedy `action`, within the environment's bounds.

        Where an observation is a dict, each entry is an input. An agent with masks also takes an
        `action_mask`, and one with a memory takes that `memory` and gives the `next_memory`.
        """
        spaces, rng = self._driver.spaces, np.random.default_rng(0)
        vectors = rng.normal(size=(4, spaces.observation_size)).astype(np.float32)
        images = {x.key: rng.integers(256, size=(4, *x.shape), dtype="u1") for x in spaces.images}
        view = self._driver.completed(View(spaces.joined(vectors, images)))
        is_dict = isinstance(view.observation, dict)
        examples = dict(view.observation) if is_dict else {"observation": view.observation}
        if view.mask is not None:
            examples["action_mask"] = (rng.random(view.mask.shape) < 0.5) | np.eye(
                4, spaces.action_size, dtype=bool
            )
        if view.memory is not None:
            examples["memory"] = rng.uniform(-1, 1, view.memory.shape).astype(np.float32)

        def function(variables: Variables, inputs: dict[str, jax.Array]) -> dict[str, Any]:
            seen = (
                {key: inputs[key] for key in view.observation} if is_dict else inputs["observation"]
            )
            given = View(seen, inputs.get("action_mask"), inputs.get("memory"))
            action, memory = self._greedy(variables, given)
            return {"action": action} | ({} if memory is None else {"next_memory": memory})

        layout = [asdict(part) | {"size": part.size} for part in spaces.parts]
        bounds = {"action_low": spaces.action_low, "action_high": spaces.action_high}
        metadata = {"observation": layout, **bounds}
        if len(examples) > 1:
            return Inference(function, examples, metadata=metadata)
        return Inference(
            lambda variables, x: function(variables, {"observation": x}),
            examples["observation"],
            "observation",
            metadata,
        )

    def film(self, path: str | Path, *overrides: str) -> None:
        """Writes the first few test episodes as a .gif or an .mp4. It needs no screen.

        Args:
            path: The file to write.
            overrides: Changes for these episodes, as for `evaluate`.
        """
        check_video(path := Path(path).expanduser())
        render_without_a_screen()
        config: Any = self._with_overrides(overrides)
        with closing(make_env(config.env, self._objects, "test")) as env:
            is_jax = jax_env_of(env.unwrapped) is not None  # It draws without being told to.
        kwargs = config.env.kwargs | ({} if is_jax else {"render_mode": "rgb_array"})
        section = config.env.model_copy(update={"kwargs": kwargs})
        with closing(make_env(section, self._objects, "test")) as env:
            every, per_second = pace(env.metadata.get("render_fps") or 25)
            with video(path, per_second) as sink:
                episodes = min(config.eval.episodes, _VIDEO_EPISODES)
                self._play(config, self.variables, FrameRecorder(env, sink, every), episodes)

    @cached_property
    def _driver(self) -> Driver:
        config, spaces = self._with_overrides(()), Spaces.from_json(self._metadata["spaces"])
        algorithm = make_actor(for_own_agent(config).agent, self._objects)
        # Only the shapes of the variables are wanted from `init`, and any optimiser gives those.
        idle = Optimizer(optax.identity(), optax.constant_schedule(0), horizon=1)
        offered: dict[str, Any] = (
            {"optimizer": idle} if getattr(algorithm, "optimizer", ...) is None else {}
        )
        offered |= {"envs": config.rl.envs} if is_on_policy(algorithm) else {}
        return Driver(filled_in(algorithm, spaces=spaces, dtype=config.dtype, **offered), spaces)

    @cached_property
    def _restored(self) -> Callable[[Variables], Variables]:
        """A checkpoint gives plain dicts, which become the algorithm's own containers again."""
        like, _ = jax.eval_shape(lambda: self._driver.init(jax.random.key(0)))
        return partial(serialization.from_state_dict, like)

    @cached_property
    def _compiled_greedy(self) -> Any:
        return jax.jit(self._driver.greedy)

    @cached_property
    def _greedy(self) -> Any:
        restored, greedy = self._restored, self._driver.greedy
        return jax.jit(lambda stored, x: greedy(restored(stored), x))

    @cached_property
    def _sample(self) -> Any:
        restored, sample = self._restored, self._driver.sample
        return jax.jit(lambda stored, x, seed: sample(restored(stored), x, jax.random.key(seed)))

    @cached_property
    def _value(self) -> Any:
        restored, value = self._restored, self._driver.value
        return jax.jit(lambda stored, view, action: value(restored(stored), view, action))

    def _view(self, method: str, observation: Any, memory: Any, mask: Any) -> View:
        spaces = self._driver.spaces
        seen = spaces.joined(spaces.flatten(observation), spaces.pixels(observation))
        view = self._driver.completed(View(seen))
        for name, value in ("memory", memory), ("mask", mask):
            if value is None:
                continue
            blank = getattr(view, name)
            if blank is None:
                raise UserError(f"{method}: this agent was trained without a {name}; leave it out")
            if np.shape(value) != blank.shape:
                raise UserError(
                    f"{method}: the {name} must have shape {blank.shape}, not {np.shape(value)}"
                )
            view = view._replace(**{name: np.asarray(value, blank.dtype)})
        if view.mask is not None and not view.mask.any(-1).all():
            raise UserError(f"{method}: the mask allows no action")
        return view

    def _amended(self, overrides: Sequence[str]) -> dict[str, Any]:
        """`+env.wrappers=[...]` goes around the run's wrappers, where a plain one replaces them."""
        added = [text for text in overrides if text.startswith("+env.wrappers=")]
        entries = super()._amended([text for text in overrides if text not in added])
        env = entries["env"]
        for text in added:
            if not isinstance(more := parse(text).value(), list):
                raise UserError(
                    f"env.wrappers: must be a list, such as [{{_target_: ...}}]: {text}"
                )
            env["wrappers"] = [*env.get("wrappers", ()), *more]
        if env != self._saved["env"]:  # The user has typed these, so they are trusted.
            user_code.allow_imports_for({"env": env}, None)
        return entries

    def evaluation(
        self, overrides: Sequence[str], trust: bool, *, video: str | None = None
    ) -> Evaluation:
        if video:
            self.film(video, *overrides)
            say(f"Recorded the first test episodes in {video}.")
        with self._evaluating(overrides) as (config, variables):
            outcomes = self._test(config, variables)
        results = self._with_metrics(config, results_of(outcomes))
        intervals = intervals_of(outcomes)
        note = f"In brackets: 95% intervals over {len(outcomes):,} held-out episodes of one policy."
        if len(outcomes) < FEWEST_UNBOUNDED and intervals.keys() - {"success_rate"}:
            note += " With so few, that of a return takes returns to be normally distributed."
        results |= {"intervals": intervals, "episodes": outcomes}
        return Evaluation(results, lambda: note if intervals else "")

    def _evaluate(
        self, config: ReinforceConfig, variables: Variables, trust: bool
    ) -> dict[str, Any]:
        return self._with_metrics(config, results_of(self._test(config, variables)))

    def _test(self, config: ReinforceConfig, variables: Variables) -> list[Outcome]:
        spaces, make = self._driver.spaces, partial(make_env, config.env, self._objects, "test")
        with closing(make()) as env:
            outcomes = self._play(config, variables, env, config.eval.episodes)
            first = probe(env, spaces, reader=reader_of(config.env))
            warn_of_unseen_keys(config.env, first)
            has_new_wrappers = config.env.wrappers != self._with_overrides(()).env.wrappers
            check_repeatable(env, make, spaces, first, strict=has_new_wrappers)
        return outcomes

    @cached_property
    def _is_selected(self) -> bool:
        """Whether scores chose this checkpoint, or this run, which then logged held-out ones."""
        return self._context.selected or has_held_out_scores(self._folder.rows())

    def _play(
        self, config: ReinforceConfig, variables: Variables, env: gym.Env, episodes: int
    ) -> list[Outcome]:
        if self._driver.spaces != spaces_of(env, like=self._driver.spaces):
            own = self._with_overrides(()).env.wrappers
            advice = "; env.wrappers replaces the run's own, and +env.wrappers adds to them"
            raise UserError(
                "env: its observations or actions are not those of this run's"
                + advice * (config.env.wrappers[: len(own)] != own)
            )
        purpose = HELD_OUT if config.may_be_chosen or self._is_selected else EVERY_EPOCH
        seeds, limit = episode_seeds(config.seed, purpose, episodes), time_limit_of(env, config.env)
        agent = self._compiled_greedy, self._restored(variables), self._driver
        return play_greedily(*agent, Simulators([env]), seeds, limit, reader_of(config.env))


def _checked(action: ArrayLike, spaces: Spaces) -> tuple[tuple[int, ...], np.ndarray]:
    """The leading axes of the environment's actions, and those actions as an algorithm has them."""
    action = np.asarray(action)
    batch = action.shape[: max(action.ndim - len(spaces.action_shape), 0)]
    if action.shape == batch + spaces.action_shape and action.dtype.kind in "iuf":
        flat = action.reshape(-1, *spaces.action_shape)
        scaled = spaces.unscale(flat)
        # An action that is out of bounds, or between two Discrete ones, does not come back.
        rounding = 1e-5 * np.abs(spaces.action_low + spaces.action_high).max()
        if np.allclose(spaces.rescale(jnp.asarray(scaled)), flat, atol=rounding):
            return batch, scaled.reshape(batch + spaces.blank_action.shape)
    raise UserError(f"q: an action must be {describe_action(spaces)}, not {action.tolist()!r:.60}")
