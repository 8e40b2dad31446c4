"""A trained agent."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import jax
import numpy as np
import optax
from flax import serialization

from holdover.config import user_code
from holdover.config.compose import parse
from holdover.core.buffers import Tree
from holdover.core.task import Variables
from holdover.errors import UserError, blame
from holdover.report.progress import say
from holdover.report.video import check_video, pace, video
from holdover.rl import Optimizer, Spaces
from holdover.rl.driver import Driver, filled_in
from holdover.rl.envs.environments import probe, spaces_of
from holdover.rl.envs.rendering import FrameRecorder, render_without_a_screen
from holdover.rl.envs.repeatability import check_repeatable
from holdover.rl.envs.simulators import Simulators
from holdover.rl.replay.ring import STORED_SAMPLING_WEIGHT
from holdover.tasks import Inference, Run
from holdover.tasks.bootstrap import FEWEST_UNBOUNDED
from holdover.tasks.evaluation import Evaluation
from holdover.tasks.reinforce.agents import make_actor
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
        """The algorithm's `model`. It maps a flat observation to the action, or DQN's values."""
        return getattr(self._driver.algorithm, "model", None)

    @cached_property
    def replay(self) -> Tree:
        """The `size` filled `rows` of the replay ring. The next one would go to `cursor`."""
        ring = self._checkpoint.read("replay")
        rows = jax.tree.map(lambda column: column[: ring["size"]], ring["rows"])
        return Tree(ring | {"rows": rows | {"sampling_weight": rows.get(STORED_SAMPLING_WEIGHT)}})

    def act(self, observation: Any, *, sample: bool = False, seed: int | None = None) -> np.ndarray:
        """The greedy action, or a draw from the policy.

        Args:
            observation: One as the environment gives it, or a batch of them.
            sample: Whether to draw. Exploration noise and random actions are no part of the
                policy, so a deterministic one, such as TD3's or DQN's, still acts greedily.
            seed: Makes a draw repeatable. Without it, each call draws anew.
        """
        flat = self._driver.spaces.flatten(observation)
        if not sample:
            if seed is not None:
                raise UserError("act: a seed has no effect without sample=True")
            return self._as_action(self._greedy(self.variables, flat))
        with blame("act: seed"):
            entropy = np.random.default_rng(seed).integers(2**32, dtype=np.uint32)
        return self._as_action(self._sample(self.variables, flat, entropy))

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
        """From a flat `observation` to the greedy `action`, within the environment's bounds."""
        spaces = self._driver.spaces

        def function(variables: Variables, observations: jax.Array) -> dict[str, Any]:
            return {"action": self._greedy(variables, observations)}

        examples = np.random.default_rng(0).normal(size=(4, spaces.observation_size))
        layout = [asdict(part) | {"size": part.size} for part in spaces.parts]
        bounds = {"action_low": spaces.action_low, "action_high": spaces.action_high}
        metadata = {"observation": layout, **bounds}
        return Inference(function, examples.astype(np.float32), "observation", metadata)

    def film(self, path: str | Path, *overrides: str) -> None:
        """Writes the first few test episodes as a .gif or an .mp4. It needs no screen.

        Args:
            path: The file to write.
            overrides: Changes for these episodes, as for `evaluate`.
        """
        check_video(path := Path(path).expanduser())
        render_without_a_screen()
        config: Any = self._with_overrides(overrides)
        kwargs = config.env.kwargs | {"render_mode": "rgb_array"}
        section = config.env.model_copy(update={"kwargs": kwargs})
        with closing(make_env(section, self._objects, "test")) as env:
            every, per_second = pace(env.metadata.get("render_fps") or 25)
            with video(path, per_second) as sink:
                episodes = min(config.eval.episodes, _VIDEO_EPISODES)
                self._play(config, self.variables, FrameRecorder(env, sink, every), episodes)

    @cached_property
    def _driver(self) -> Driver:
        config, spaces = self._with_overrides(()), Spaces.from_json(self._metadata["spaces"])
        algorithm = make_actor(config.agent, self._objects)
        # Only the shapes of the variables are wanted from `init`, and any optimiser gives those.
        idle = Optimizer(optax.identity(), optax.constant_schedule(0), horizon=1)
        offered = {"optimizer": idle} if getattr(algorithm, "optimizer", ...) is None else {}
        return Driver(filled_in(algorithm, spaces=spaces, dtype=config.dtype, **offered), spaces)

    @cached_property
    def _restored(self) -> Callable[[Variables], Variables]:
        """A checkpoint gives plain dicts, which become the algorithm's own containers again."""
        like, _ = jax.eval_shape(lambda: self._driver.init(jax.random.key(0)))
        return partial(serialization.from_state_dict, like)

    @cached_property
    def _greedy(self) -> Any:
        restored, greedy = self._restored, self._driver.greedy
        return jax.jit(lambda stored, x: greedy(restored(stored), x))

    @cached_property
    def _sample(self) -> Any:
        restored, sample = self._restored, self._driver.sample
        return jax.jit(lambda stored, x, seed: sample(restored(stored), x, jax.random.key(seed)))

    def _as_action(self, action: jax.Array) -> Any:
        """A lone Discrete action is a NumPy integer, which an environment can use as a key."""
        return np.array(action, np.int64)[()] if self._driver.spaces.discrete else np.array(action)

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

    def _evaluation(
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
        if (spaces := self._driver.spaces) != spaces_of(env):
            own = self._with_overrides(()).env.wrappers
            advice = "; env.wrappers replaces the run's own, and +env.wrappers adds to them"
            raise UserError(
                "env: its observations or actions are not those of this run's"
                + advice * (config.env.wrappers[: len(own)] != own)
            )
        purpose = HELD_OUT if config.may_be_chosen or self._is_selected else EVERY_EPOCH
        seeds, limit = episode_seeds(config.seed, purpose, episodes), time_limit_of(env, config.env)
        act = partial(self._greedy, variables)
        return play_greedily(act, spaces, Simulators([env]), seeds, limit, reader_of(config.env))
