"""RL as a Task, off-policy and on-policy. An iteration is one cycle: play, and update."""

import math
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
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
from holdover.rl.algorithm import Batch, Totals
from holdover.rl.collector import Collector, Played
from holdover.rl.cycle import CHUNK, Cycle
from holdover.rl.driver import Driver
from holdover.rl.envs.environments import Episode, check_faults
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.open_episodes import OpenEpisodes
from holdover.rl.envs.simulators import Simulators, on_this_device
from holdover.rl.player import FAULTS, needs_host_loop
from holdover.rl.rollouts import Rollouts, scan_on_host
from holdover.tasks.reinforce.preloading import Preload
from holdover.tasks.reinforce.scores import (
    EVERY_EPOCH,
    HELD_OUT,
    Outcome,
    checked_totals,
    episode_seeds,
    held_out_results,
    play_greedily,
    results_of,
    training_totals,
)

_Cycled = tuple[State, Totals, dict[str, Any]]  # The last are counters for the log.

_moving_average = jax.jit(moving_average, donate_argnums=0)


@dataclass(frozen=True, kw_only=True)
class AgentTask(Task):
    """What all agents share: their tests, and their moving average."""

    seed: int
    driver: Driver
    testers: Simulators
    cycles_per_epoch: int
    steps_per_cycle: int
    test_episodes: int
    held_out_episodes: int  # None are needed where the test episodes cannot choose anything.
    test_limit: int | None  # The test episodes' time limit, which a wrapper may set apart.
    reader: InfoReader
    has_success: bool  # Whether the exploring episodes are known to report it.
    ema: float | None = None  # The moving average's decay for one update.

    @property
    def iterations_per_epoch(self) -> int:
        return self.cycles_per_epoch

    @property
    @abstractmethod
    def code(self) -> Any:
        """The compiled functions, with `init` and `greedy` among them."""

    @abstractmethod
    def run_cycle(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        """`advance`, for a state without a moving average."""

    def init(self, seed: int) -> State:
        state = self.code.init(np.uint32(seed))
        return state if self.ema is None else state.replace(model=with_first_average(state.model))

    def advance(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        """Runs a cycle on the live variables, and then updates their moving average, if any."""
        if self.ema is None:
            return self.run_cycle(state, clock)
        before, ema = int(state.trainer.learning.step), state.model["ema"]
        new, log = self.run_cycle(state.replace(model=live(state.model)), clock)
        if updates := int(new.trainer.learning.step) - before:
            ema = _moving_average(ema, new.model, self.ema**updates, before // updates)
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
        agent = self.code.greedy, averaged(model), self.driver
        return play_greedily(*agent, self.testers, seeds, self.test_limit, self.reader)


@dataclass(frozen=True, kw_only=True)
class OffPolicyTask(AgentTask):
    """A cycle plays whole episodes into the replay, and then updates."""

    collector: Collector  # It is idle where the cycle plays a JAX environment itself.
    cycle: Cycle
    overlap: bool = False
    preload: Preload | None = None

    @property
    def code(self) -> Any:
        return self.cycle.compiled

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

    def run_cycle(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        # A running quota keeps the ratio of updates to steps, however long the episodes are.
        quota = (int(state.trainer.learning.step) // self.cycle.updates + 1) * self.steps_per_cycle
        run = self._in_one_call if self.cycle.episodes else self._with_simulators
        state, totals, counters = run(state, quota, clock)
        trainer = state.trainer
        if self.cycle.buffer.prioritized and not np.isfinite(trainer.largest_priority):
            raise Diverged("a TD error")
        # Offline, `compare` must measure progress in updates.
        played = {"env_steps": trainer.env_steps} if self.steps_per_cycle else {}
        return state, IterationLog({"step": trainer.learning.step, **played, **counters}, totals)

    def _in_one_call(self, state: State, quota: int, clock: Clock) -> _Cycled:
        state, seed = self._preloaded(state), np.uint32(self.seed)
        with blame("a cycle failed", RunError):
            state, totals, counters = self.code.play_and_learn(state, seed, np.int32(quota))
            return state, checked_totals(totals, has_success=self.has_success), counters

    def _with_simulators(self, state: State, quota: int, clock: Clock) -> _Cycled:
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
        explored = training_totals(episodes, has_success=self.has_success)
        return state, {**explored, **totals} if self.steps_per_cycle else totals, counters

    def _preloaded(self, state: State) -> State:
        if self.preload and not state.replay.size:
            return self.cycle.preload(state, self.preload.take())
        return state

    def _fill(self, state: State, quota: int) -> tuple[State, list[Episode]]:
        """Plays until the run has taken `quota` steps. An empty replay is preloaded first."""
        state = self._preloaded(state)
        if (played := Played.of(state)).steps >= quota:
            return state, []
        episodes = self.collector.collect(self.cycle.compiled.snapshot(state.model), played, quota)
        return self.cycle.store(state, episodes), episodes

    def _learn(self, state: State, clock: Clock) -> _Cycled:
        with clock.measure("update_time"), blame("an update failed", RunError):
            return jax.block_until_ready(self.cycle.learn(state, np.uint32(self.seed)))


@dataclass(frozen=True, kw_only=True)
class OnPolicyTask(AgentTask):
    """A cycle plays rollouts, each followed by its updates, until it has its quota of steps."""

    rollouts: Rollouts
    simulators: OpenEpisodes | None  # None for a JAX environment.

    @property
    def code(self) -> Any:
        return self.rollouts.compiled

    def init(self, seed: int) -> State:
        state = super().init(seed)
        if not self.simulators:
            return state
        blank = jax.tree.map(jnp.asarray, self.simulators.blank())
        return state.replace(trainer=state.trainer.replace(envs=blank))

    def run_cycle(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        cycles, before = int(state.trainer.cycles) + 1, int(state.trainer.rollouts)
        after = max(math.ceil(cycles * self.steps_per_cycle / self.rollouts.steps), before)
        is_one_call = not (self.simulators or needs_host_loop(self.driver.spaces))
        with blame("a cycle failed", RunError):
            if is_one_call:
                state, totals = self.code.train(
                    state, np.uint32(self.seed), np.int32(after - before)
                )
            else:
                state, totals = self._train_on_host(state, after - before, clock)
            totals = checked_totals(totals, has_success=self.has_success)
        trainer = state.trainer.replace(cycles=jax.device_put(np.int32(cycles)))
        counters = {"step": trainer.learning.step, "env_steps": after * self.rollouts.steps}
        counters |= self.code.counters(trainer.learning)
        return state.replace(trainer=trainer), IterationLog(counters, totals)

    def workload(self, state: State) -> Workload:
        """The updates on one rollout, or just one of them where the host makes their loop."""
        code, seed = self.code, np.uint32(self.seed)
        state, rollout, _ = self._play(state.replace(model=live(state.model)))
        state, samples, order = code.prepare(state, rollout, seed)
        order = order[:1] if needs_host_loop(self.driver.spaces) else order

        def updates(carry: Any, samples: Batch, order: jax.Array) -> Any:
            update = partial(code.update, samples, seed)
            return (
                update(carry, order[0]) if len(order) == 1 else jax.lax.scan(update, carry, order)
            )

        carry, batch = (
            (state.model, state.trainer.learning),
            jax.tree.map(itemgetter(order[0]), samples),
        )
        one = code.update.trace(batch, seed, carry, order[0])
        return Workload(jax.jit(updates), (carry, samples, order), updates=len(order), stand_in=one)

    def close(self) -> None:
        if self.simulators:
            self.simulators.close()
        self.testers.close()

    def _train_on_host(self, state: State, count: int, clock: Clock) -> tuple[State, Totals]:
        learn, logs = self.code.learn, []
        if needs_host_loop(self.driver.spaces):
            learn = partial(self.rollouts.learn, scan=scan_on_host)
        for _ in range(count):
            with clock.measure("collect_time"):
                state, rollout, played = jax.block_until_ready(self._play(state))
            check_faults(played[FAULTS][0])
            with clock.measure("update_time"):
                state, learned = jax.block_until_ready(learn(state, rollout, np.uint32(self.seed)))
            logs.append(jax.device_get(played | learned))
        return state, jax.tree.map(lambda *parts: np.sum(parts), *logs) if logs else {}

    def _play(self, state: State) -> tuple[State, Batch, Totals]:
        seed = np.uint32(self.seed)
        if self.simulators:
            return self.rollouts.play_on_host(state, seed, self.simulators)
        return self.rollouts.play(state, seed, scan_on_host)
