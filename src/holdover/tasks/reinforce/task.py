"""Off-policy RL as a Task. An iteration is one cycle: collect whole episodes, and update."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from holdover.core.clock import Clock
from holdover.core.task import (
    IterationLog,
    Results,
    State,
    Task,
    Variables,
    Workload,
    averaged,
    live,
    moving_average,
    with_first_average,
)
from holdover.errors import Diverged, RunError, blame
from holdover.rl.algorithm import Totals
from holdover.rl.collector import Collector, Played
from holdover.rl.cycle import CHUNK, Cycle
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.simulators import Simulators, on_this_device
from holdover.tasks.reinforce.preloading import Preload
from holdover.tasks.reinforce.scores import (
    EVERY_EPOCH,
    HELD_OUT,
    Outcome,
    episode_seeds,
    held_out_results,
    play_greedily,
    results_of,
    training_totals,
)

_moving_average = jax.jit(moving_average, donate_argnums=0)


@dataclass(frozen=True)
class Reinforce(Task):
    collector: Collector
    cycle: Cycle
    testers: Simulators
    cycles_per_epoch: int
    steps_per_cycle: int
    test_episodes: int
    held_out_episodes: int  # None are needed where the test episodes cannot choose anything.
    test_limit: int | None  # The test episodes' time limit, which a wrapper may set apart.
    reader: InfoReader
    has_success: bool  # Whether the exploring episodes are known to report it.
    overlap: bool = False
    preload: Preload | None = None
    ema: float | None = None  # The moving average's decay for one update.

    @property
    def seed(self) -> int:
        return self.collector.seed

    @property
    def iterations_per_epoch(self) -> int:
        return self.cycles_per_epoch

    def init(self, seed: int) -> State:
        state = self.cycle.compiled.init(np.uint32(seed))
        return state if self.ema is None else state.replace(model=with_first_average(state.model))

    def advance(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        """Runs a cycle on the live variables, and then updates their moving average, if any."""
        new, log = self._run_cycle(state.replace(model=live(state.model)), clock)
        if self.ema is None:
            return new, log
        updates, step = self.cycle.updates, int(new.trainer.learning.step)
        ema = _moving_average(state.model["ema"], new.model, self.ema**updates, step // updates - 1)
        return new.replace(model={**new.model, "ema": ema}), log

    def evaluate(self, model: Variables, *, final: bool) -> Results:
        """Plays the same test episodes every time, and at the end any held-out ones too."""
        seeds = episode_seeds(self.seed, EVERY_EPOCH, self.test_episodes)
        results = results_of(self.play(model, seeds))
        if not (final and self.held_out_episodes):
            return results
        outcomes = self.play(model, episode_seeds(self.seed, HELD_OUT, self.held_out_episodes))
        if "success_rate" in results:  # Some environments report a success, but no failure.
            outcomes = [each | {"success": each["success"] or 0.0} for each in outcomes]
        return results | held_out_results(outcomes)

    def play(self, model: Variables, seeds: list[int]) -> list[Outcome]:
        act = partial(self.cycle.compiled.greedy, averaged(model))
        return play_greedily(
            act, self.cycle.driver, self.testers, seeds, self.test_limit, self.reader
        )

    def workload(self, state: State) -> Workload:
        cycle, seed = self.cycle, np.uint32(self.seed)
        state = state.replace(model=live(state.model))
        state, _ = self._fill(state, max(self.steps_per_cycle, cycle.buffer.batch_size))
        # XLA counts a gather as reading the whole replay, so it gets one the size of a batch.
        small = Cycle(cycle.driver, replace(cycle.buffer, capacity=cycle.buffer.batch_size), 1)
        shapes = jax.eval_shape(small.init, seed)
        return Workload(
            cycle.compiled.learn,
            (state, seed),
            from_host=jax.tree.map(lambda column: np.array(column[:CHUNK]), state.replay.rows),
            updates=cycle.updates_per_call,
            stand_in=small.compiled.learn.trace(shapes, seed),
            branch_share=1 / cycle.driver.policy_delay,
        )

    def close(self) -> None:
        self.collector.simulators.close()
        self.testers.close()

    def _run_cycle(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        # A running quota keeps the ratio of updates to steps, however long the episodes are.
        quota = (int(state.trainer.learning.step) // self.cycle.updates + 1) * self.steps_per_cycle
        with clock.measure("collect_time"):
            state, episodes = self._fill(state, quota)
            jax.block_until_ready(state)
        if not self.overlap:
            state, totals, counters = self._learn(state, clock)
        else:
            # The policy as it is now plays the next cycle's episodes, so it lags by one cycle.
            actor, played = self.cycle.compiled.snapshot(state.model), Played.of(state)
            with ThreadPoolExecutor(1) as pool:
                learning = pool.submit(on_this_device(self._learn), state, clock)
                with clock.measure("collect_time"):
                    ahead = self.collector.collect(actor, played, quota + self.steps_per_cycle)
                state, totals, counters = learning.result()
            state, episodes = self.cycle.store(state, ahead), episodes + ahead
        trainer = state.trainer
        if self.cycle.buffer.prioritized and not np.isfinite(trainer.largest_priority):
            raise Diverged("a TD error")
        if not self.steps_per_cycle:  # Offline, `compare` must measure progress in updates.
            return state, IterationLog({"step": trainer.learning.step, **counters}, totals)
        counters = {"step": trainer.learning.step, "env_steps": trainer.env_steps, **counters}
        explored = training_totals(episodes, has_success=self.has_success)
        return state, IterationLog(counters, {**explored, **totals})

    def _fill(self, state: State, quota: int) -> tuple[State, list[Episode]]:
        """Plays until the run has taken `quota` steps. An empty replay is preloaded first."""
        if self.preload and not state.replay.size:
            state = self.cycle.preload(state, self.preload.take())
        if (played := Played.of(state)).steps >= quota:
            return state, []
        episodes = self.collector.collect(self.cycle.compiled.snapshot(state.model), played, quota)
        return self.cycle.store(state, episodes), episodes

    def _learn(self, state: State, clock: Clock) -> tuple[State, Totals, dict[str, Any]]:
        with clock.measure("update_time"), blame("an update failed", RunError):
            return jax.block_until_ready(self.cycle.learn(state, np.uint32(self.seed)))
