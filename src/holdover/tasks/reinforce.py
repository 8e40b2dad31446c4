"""Off-policy RL as a Task. A stretch is one cycle: collect whole episodes, then update."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from holdover.core.clock import Clock
from holdover.core.randomness import seed_for
from holdover.core.task import State, Stretch, Variables, Workload
from holdover.errors import RunError, blame
from holdover.rl import infos
from holdover.rl.cycle import Cycle, compiled
from holdover.rl.environments import Episode, play
from holdover.rl.networks import ActorCritic, greedy_action
from holdover.rl.replay import Transitions

_CHUNK = 256  # episodes are stored in padded pieces of this many steps, so nothing recompiles


@dataclass(frozen=True)
class Reinforce:
    cycle: Cycle
    train_env: gym.Env
    test_env: gym.Env
    seed: int
    stretches_per_epoch: int
    steps_per_cycle: int
    test_episodes: int
    time_limit: int | None

    main_metrics = ("success_rate", "return")

    def init(self) -> State:
        return compiled(self.cycle).init(np.uint32(self.seed))

    def advance(self, state: State, clock: Clock) -> tuple[State, Stretch]:
        with clock.measure("collect_time"):
            # A running quota keeps the ratio of updates to steps, however long the episodes are.
            cycles_done = int(state.trainer.learning.step) // self.cycle.updates
            while int(state.trainer.env_steps) < (cycles_done + 1) * self.steps_per_cycle:
                state = self._collect(state)
        with clock.measure("update_time"), blame("an update failed", RunError):
            learn = compiled(self.cycle).learn
            state, totals, rate = jax.block_until_ready(learn(state, np.uint32(self.seed)))
        trainer = state.trainer
        counters = {"step": trainer.learning.step, "env_steps": trainer.env_steps, "lr": rate}
        return state, Stretch(counters, totals)

    def evaluate(self, model: Variables, *, final: bool) -> dict[str, float]:
        network = self.cycle.learner.model
        return score_policy(
            network, model, self.test_env, self.seed, self.test_episodes, self.time_limit
        )

    def workload(self, state: State) -> Workload:
        cycle, seed = self.cycle, np.uint32(self.seed)
        while int(state.trainer.env_steps) < max(self.steps_per_cycle, cycle.batch_size):
            state = self._collect(state)
        # XLA counts a gather as reading the whole replay, so it gets one the size of a batch.
        small = replace(cycle, capacity=cycle.batch_size, updates=1)
        shapes = jax.eval_shape(small.init, seed)
        return Workload(
            compiled(cycle).learn,
            (state, seed),
            from_host=jax.tree.map(lambda column: np.array(column[:_CHUNK]), state.replay.rows),
            updates=cycle.updates,
            stand_in=jax.jit(small.learn, donate_argnums=0).trace(shapes, seed),
            branch_share=1 / cycle.learner.agent.policy_delay,
        )

    def close(self) -> None:
        self.train_env.close()
        self.test_env.close()

    def _collect(self, state: State) -> State:
        code, model, first_step = compiled(self.cycle), state.model, int(state.trainer.env_steps)
        info_bytes = self.cycle.hindsight.info_bytes if self.cycle.hindsight else 0

        def explore(observation: np.ndarray, step: int) -> tuple[Any, Any]:
            return code.explore(model, observation, np.uint32(self.seed), first_step + step)

        seed = seed_for(self.seed, "train episode", int(state.trainer.episodes))
        episode = play(
            self.train_env,
            self.cycle.learner.model.spaces,
            explore,
            seed=seed,
            limit=self.time_limit,
            keep_infos=bool(info_bytes),
        )
        if (steps := len(episode.rewards)) > self.cycle.capacity:
            raise RunError(f"replay.capacity: an episode of {steps} steps does not fit; raise it")
        for chunk, count in chunks(transitions(episode, info_bytes)):
            state = code.store(state, chunk, count)
        return state


def score_policy(
    model: ActorCritic,
    variables: Variables,
    env: gym.Env,
    seed: int,
    episodes: int,
    time_limit: int | None,
) -> dict[str, float]:
    """Greedy episodes from seeds of their own, the same ones every time."""

    def greedy(observation: np.ndarray, _step: int) -> tuple[Any, Any]:
        return (greedy_action(model, variables, observation),) * 2

    seeds = [seed_for(seed, "test episode", index) for index in range(episodes)]
    played = (play(env, model.spaces, greedy, seed=each, limit=time_limit) for each in seeds)
    returns, successes = zip(*((e.rewards.sum(), e.success) for e in played), strict=True)
    results = {"return": float(np.mean(returns))}
    if any(success is not None for success in successes):
        return {"success_rate": float(np.mean([s or 0.0 for s in successes]))} | results
    return results


def transitions(episode: Episode, info_bytes: int) -> Transitions:
    earlier = np.arange(len(episode.rewards), dtype=np.int32)
    later = earlier[::-1]
    terminated = (later == 0) & episode.terminated
    rows: dict[str, Any] = {
        "observation": episode.observations[:-1],
        "action": episode.actions,
        "reward": episode.rewards.astype(np.float32),
        "next_observation": episode.observations[1:],
        "terminated": terminated,
        "failed": terminated,
        "earlier": earlier,
        "later": later,
        "info": infos.as_rows(episode.infos, info_bytes) if info_bytes else None,
    }
    return Transitions(**rows)


def chunks(rows: Transitions) -> Iterator[tuple[Transitions, int]]:
    """Pieces of one size, and how many rows of each are real. The padding repeats the last row."""
    length = len(rows.reward)
    for start in range(0, length, _CHUNK):
        indices = np.minimum(np.arange(start, start + _CHUNK), length - 1)
        piece = Transitions(*(None if column is None else column[indices] for column in rows))  # type: ignore[arg-type]
        yield piece, min(_CHUNK, length - start)
