"""A trained agent."""

from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from holdover.core.buffers import Tree
from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.report.progress import say
from holdover.report.video import check_video, pace, video
from holdover.rl.filming import Filmed, render_without_a_screen
from holdover.rl.networks import ActorCritic, greedy_action
from holdover.rl.simulators import Simulators
from holdover.rl.spaces import Spaces
from holdover.tasks import Run
from holdover.tasks.evaluation import Evaluation
from holdover.tasks.reinforce.collecting import play_greedily, scores_of, seeds_for_tests
from holdover.tasks.reinforce.config import ReinforceConfig
from holdover.tasks.reinforce.parts import (
    make_env,
    time_limit_of,
)

_FILMED = 4  # episodes


class AgentRun(Run):
    @cached_property
    def model(self) -> ActorCritic:
        network = self._metadata["network"] | {"hidden": tuple(self._metadata["network"]["hidden"])}
        return ActorCritic(Spaces.from_json(self._metadata["spaces"]), **network)

    @cached_property
    def replay(self) -> Tree:
        """The `size` filled `rows` of the replay ring. The next one would go to `cursor`."""
        ring = self._checkpoint.read("replay")
        return Tree(ring | {"rows": jax.tree.map(lambda x: x[: ring["size"]], ring["rows"])})

    def act(self, observation: Any) -> np.ndarray:
        """The greedy action for an observation as the environment gives it, or for a batch."""
        flat = self.model.spaces.flatten(observation)
        return np.array(greedy_action(self.model, self.variables, flat))

    def film(self, path: str | Path, *overrides: str) -> None:
        """Writes the first few test episodes as a .gif or an .mp4. It needs no screen."""
        check_video(path := Path(path).expanduser())
        render_without_a_screen()
        config: Any = self._with_overrides(overrides)
        kwargs = config.env.kwargs | {"render_mode": "rgb_array"}
        with closing(
            make_env(config.env.model_copy(update={"kwargs": kwargs}), self._objects)
        ) as env:
            every, per_second = pace(env.metadata.get("render_fps") or 25)
            with video(path, per_second) as sink:
                episodes = min(config.eval.episodes, _FILMED)
                self._score(config, self.variables, Filmed(env, sink, every), episodes)

    def _evaluation(
        self, overrides: Sequence[str], trust: bool, *, video: str | None = None
    ) -> Evaluation:
        if video:
            self.film(video, *overrides)
            say(f"Filmed the first test episodes in {video}.")
        return super()._evaluation(overrides, trust)

    def _evaluate(
        self, config: ReinforceConfig, variables: Variables, trust: bool
    ) -> dict[str, Any]:
        with closing(make_env(config.env, self._objects)) as env:
            return self._score(config, variables, env, config.eval.episodes)

    def _score(
        self, config: ReinforceConfig, variables: Variables, env: gym.Env, episodes: int
    ) -> dict[str, Any]:
        if Spaces.of(env.observation_space, env.action_space) != self.model.spaces:
            raise UserError("env: its observations or actions are not those of this run's")
        seeds, limit = seeds_for_tests(config.seed, episodes), time_limit_of(env, config.env)
        return scores_of(play_greedily(self.model, variables, Simulators([env]), seeds, limit))
