"""On-policy training: play a rollout, learn from it in minibatches, and drop it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from holdover.core.compiling import WIDE_VECTORS, jit_for_one_use, shared
from holdover.core.randomness import key_for, seed_for
from holdover.core.task import State, Variables
from holdover.rl import host
from holdover.rl.algorithm import Batch, Totals
from holdover.rl.driver import Counted, View
from holdover.rl.envs.jax_envs import JaxEnv, Timestep, timestep_of
from holdover.rl.envs.open_episodes import OpenEpisodes
from holdover.rl.learner import Learning
from holdover.rl.player import Choice, Lane, Player, episode_totals, where

Scan = Callable[..., tuple[Any, Any]]  # `jax.lax.scan`, or its like on the host.


class Trainer(struct.PyTreeNode):
    learning: Learning | Counted
    cycles: Array
    rollouts: Array
    lanes: Lane  # The episodes that the last rollout left open.
    envs: Any  # Their JAX environments' states, or the seeds and actions of their simulators.


class Draws(NamedTuple):
    """What one step needs beside the state. The raw keys have a row for each lane."""

    act: Array
    step: Array
    reset: Array
    taken: Array  # How many steps the run has taken by then.


@dataclass(frozen=True)
class Rollouts:
    """Pure functions of the state. The seed is an argument, so all seeds run the same code."""

    player: Player
    env: JaxEnv | None  # None where simulators on the host play.
    envs: int
    window: int | None  # For a memory, how many consecutive steps stay together in a minibatch.

    @cached_property
    def compiled(self) -> "Compiled":
        return shared(Compiled, self)

    @property
    def algorithm(self) -> Any:
        return self.player.driver.algorithm

    @property
    def steps(self) -> int:
        """Those of one rollout, in all environments together."""
        return self.envs * self.algorithm.rollout_steps

    @property
    def updates(self) -> int:
        return self.algorithm.passes * self.algorithm.minibatches

    def init(self, seed: Array) -> State:
        """Simulators show their first observations only once they play."""
        variables, learning = self.player.driver.init(key_for(seed, "init"))
        if self.env:
            keys = jax.random.split(key_for(seed, "first episode"), self.envs)
            envs, first = self._reset(jax.random.key_data(keys))
        else:
            envs, first = None, self.blank()
        lanes = jax.vmap(self.player.begin)(first)
        return State(variables, Trainer(learning, jnp.int32(0), jnp.int32(0), lanes, envs))

    def train(self, state: State, seed: Array, count: Array) -> tuple[State, Totals]:
        """So many rollouts of the JAX environment, each with its updates."""

        def one(state: State) -> tuple[State, Totals]:
            state, rollout, played = self.play(state, seed, jax.lax.scan)
            state, learned = self.learn(state, rollout, seed)
            return state, played | learned

        def add(_: Array, carry: tuple[State, Totals]) -> tuple[State, Totals]:
            state, totals = once(carry[0])
            return state, jax.tree.map(jnp.add, carry[1], totals)

        once = jax.jit(one)  # So it is traced once, for its shapes and for the loop.
        nothing = jax.tree.map(jnp.zeros_like, once.eval_shape(state)[1])
        return jax.lax.fori_loop(0, count, add, (state, nothing))

    def draws(self, state: State, seed: Array) -> Draws:
        """Those of all steps of the next rollout, since one large draw costs less than many."""
        steps, number = self.algorithm.rollout_steps, state.trainer.rollouts
        taken = self.envs * (jnp.float32(number) * steps + jnp.arange(steps))
        keys = jax.random.split(key_for(seed, "rollout", number), (steps, 3, self.envs))
        act, step, reset = jax.random.key_data(keys).swapaxes(0, 1)
        return Draws(act, step, reset, taken)

    def choose(self, variables: Variables, lanes: Lane, draws: Draws) -> Choice:
        keys = jax.random.wrap_key_data(draws.act)
        return jax.vmap(partial(self.player.choose, variables, draws.taken))(lanes, keys)

    def follow(
        self, lanes: Lane, choice: Choice, after: Timestep, first: Timestep
    ) -> tuple[Lane, tuple[Batch, Lane]]:
        """The next lanes, of which those that have ended begin with `first`; and what happened."""
        lanes, step = jax.vmap(self.player.follow)(lanes, choice, after)
        begun = jax.vmap(self.player.begin)(first)
        scores = lanes._replace(view=None, held=None)  # type: ignore[arg-type]
        return where(step.ended, begun, lanes), (step, scores)

    def step(self, variables: Variables, carry: Any, draws: Draws) -> Any:
        """One step of each JAX environment."""
        assert self.env
        lanes, envs = carry
        choice = self.choose(variables, lanes, draws)
        result = jax.vmap(self.env.step)(envs, choice.command, draws.step)
        new_envs, first = self._reset(draws.reset)
        lanes, (step, scores) = self.follow(lanes, choice, self._seen(result), first)
        return (lanes, where(step.ended, new_envs, result.state)), (step, scores)

    def play(self, state: State, seed: ArrayLike, scan: Scan) -> tuple[State, Batch, Totals]:
        """A rollout of the JAX environment."""
        code, trainer = self.compiled, state.trainer
        step, carry = partial(code.step, state.model), (trainer.lanes, trainer.envs)
        (lanes, envs), happened = scan(step, carry, code.draws(state, seed))
        rollout, totals = code.gathered(*happened)
        return _with_lanes(state, lanes, envs), rollout, totals

    def play_on_host(
        self, state: State, seed: np.uint32, simulators: OpenEpisodes
    ) -> tuple[State, Batch, Totals]:
        """A rollout of the `simulators`, which first return to the episodes of this `state`."""
        code, trainer = self.compiled, state.trainer
        saw = jax.device_get(trainer.lanes.view.observation)
        lanes = code.renewed(trainer.lanes, *simulators.restore(trainer.envs, saw))
        choose = code.chooser(state.model, seed_for(int(seed), "rollout", int(trainer.rollouts)))

        def step(lanes: Lane, draws: Draws) -> tuple[Lane, Any]:
            """It carries on only what `choose` reads, and leaves all else to `followed`."""
            choice = choose(lanes, draws)
            after, first = simulators.step(np.asarray(choice.command))
            goes_on = ~(after.terminated | after.truncated)
            memory = None if choice.memory is None else np.where(goes_on[:, None], choice.memory, 0)
            view, steps = View(first.observation, first.mask, memory), goes_on * (lanes.steps + 1)
            return lanes._replace(view=view, steps=steps, held=choice.held), (choice, after, first)

        _, played = scan_on_host(step, jax.device_get(lanes), code.draws(state, seed))
        lanes, rollout, totals = code.followed(lanes, played)
        return _with_lanes(state, lanes, jax.device_put(simulators.record)), rollout, totals

    def renewed(self, lanes: Lane, first: Timestep, is_new: Array) -> Lane:
        return where(is_new, jax.vmap(self.player.begin)(first), lanes)

    def followed(self, lanes: Lane, played: Any) -> tuple[Lane, Batch, Totals]:
        """`follow` for all steps that the host has `played`."""
        lanes, happened = jax.lax.scan(lambda lanes, step: self.follow(lanes, *step), lanes, played)
        return lanes, *self.gathered(*happened)

    def gathered(self, steps: Batch, scores: Lane) -> tuple[Batch, Totals]:
        """The rollout, whose arrays start with the axes (environment, step), and its scores."""
        return jax.tree.map(lambda x: x.swapaxes(0, 1), steps), episode_totals(scores, steps.ended)

    def prepare(self, state: State, rollout: Batch, seed: Array) -> tuple[State, Batch, Array]:
        """The samples that the updates draw from, and the numbers of each minibatch's.

        The algorithm prepares the rollout with the very statistics that it acted on. Only then does
        it observe the new steps.
        """
        driver, trainer = self.player.driver, state.trainer
        variables, learning, extras = driver.prepare(state.model, trainer.learning, rollout)
        vectors, _ = driver.spaces.parted(rollout.observation)
        rows = None if vectors is None else vectors.reshape(self.steps, -1)
        variables = driver.observe(variables, rows, jnp.ones(self.steps))
        shape = (self.steps // self.window, self.window) if self.window else (self.steps,)
        samples = jax.tree.map(
            lambda x: x.reshape(*shape, *x.shape[2:]), rollout._replace(extras=extras)
        )
        keys = jax.random.split(key_for(seed, "sample", trainer.rollouts), self.algorithm.passes)
        order = jax.vmap(lambda key: jax.random.permutation(key, shape[0]))(keys)
        trainer = trainer.replace(learning=learning, rollouts=trainer.rollouts + 1)
        return State(variables, trainer), samples, order.reshape(self.updates, -1)

    def update(self, samples: Batch, seed: Array, carry: Any, numbers: Array) -> Any:
        """One update, on the minibatch of those samples that have these `numbers`."""
        variables, learning = carry
        batch = jax.tree.map(itemgetter(numbers), samples)
        key = key_for(seed, "update", learning.step)
        variables, learning, totals, _ = self.player.driver.update(variables, learning, batch, key)
        return (variables, learning), totals

    def learn(
        self, state: State, rollout: Batch, seed: Array, scan: Scan = jax.lax.scan
    ) -> tuple[State, Totals]:
        """All passes over one rollout."""
        state, samples, order = self.compiled.prepare(state, rollout, seed)
        update = partial(self.compiled.update, samples, seed)
        (variables, learning), totals = scan(update, (state.model, state.trainer.learning), order)
        state = State(variables, state.trainer.replace(learning=learning))
        return state, jax.tree.map(lambda each: each.sum(), totals)

    def _reset(self, keys: Array) -> tuple[Any, Timestep]:
        assert self.env
        result = jax.vmap(self.env.reset)(keys)
        return result.state, self._seen(result)

    def _seen(self, results: Any) -> Timestep:
        spaces, reader = self.player.driver.spaces, self.player.reader
        return jax.vmap(lambda result: timestep_of(result, spaces, reader))(results)

    def blank(self) -> Timestep:
        """Zeros in the shapes of a step of all environments."""
        view, zero = self.player.driver.blank_view, np.float32(0)
        blank = Timestep(view.observation, view.mask, zero, False, False, zero, {})
        return jax.tree.map(lambda x: np.stack([x] * self.envs), blank)


class Compiled:
    """Each piece is compiled alone for a loop on the host, and is inlined into `train`."""

    def __init__(self, rollouts: Rollouts) -> None:
        self._rollouts, self.init = rollouts, jit_for_one_use(rollouts.init)
        self.draws, self.step = jax.jit(rollouts.draws), jax.jit(rollouts.step)
        self.choose, self.followed = jax.jit(rollouts.choose), jax.jit(rollouts.followed)
        self.renewed, self.gathered = jax.jit(rollouts.renewed), jax.jit(rollouts.gathered)
        self.prepare, self.update = jax.jit(rollouts.prepare), jax.jit(rollouts.update)
        self.learn = jax.jit(rollouts.learn)
        self.train = jax.jit(rollouts.train, donate_argnums=0, compiler_options=WIDE_VECTORS)
        self.counters = jax.jit(rollouts.player.driver.counters)
        self.greedy = jax.jit(rollouts.player.driver.greedy)

    @cached_property
    def shapes(self) -> State:
        return jax.eval_shape(self.init, np.uint32(0))

    @cached_property
    def logged(self) -> Totals:
        """The shapes of what the updates log. Tracing them finds a faulty algorithm."""

        def on_blanks(state: State, seed: Array) -> Totals:
            lanes, blank = state.trainer.lanes, self._rollouts.blank()
            draws = self.draws(state, seed)
            step = self.choose(state.model, lanes, jax.tree.map(itemgetter(0), draws)), blank, blank
            played = jax.tree.map(lambda x: x[None].repeat(len(draws.taken), 0), step)
            return self._rollouts.learn(state, self.followed(lanes, played)[1], seed)[1]

        return jax.eval_shape(on_blanks, self.shapes, np.uint32(0))

    def chooser(self, variables: Variables, seed: int) -> Callable[..., Choice]:
        """`choose` for the host. A compiled call between two steps is slow on a busy machine."""
        if not self._program:
            return lambda *inputs: jax.device_get(self.choose(variables, *inputs))
        act, rng = self._program.bind(variables), np.random.default_rng(seed)
        spaces = self._rollouts.player.driver.spaces

        def choose(lanes: Lane, *_: Any) -> Choice:
            action, command = act(lanes.view.observation.ravel(), rng).astype(
                spaces.blank_action.dtype
            )
            return Choice(action, command.reshape(-1, *spaces.action_shape), None, None)

        return choose

    @cached_property
    def _program(self) -> host.Program | None:
        """Each lane's action and its command, in NumPy, if they follow from observations alone."""
        player, envs = self._rollouts.player, self._rollouts.envs
        driver, spaces = player.driver, player.driver.spaces

        def act(variables: Variables, observations: Array, key: Array) -> Array:
            views, keys = View(observations.reshape(envs, -1)), jax.random.split(key, envs)
            actions, _ = jax.vmap(partial(driver.act, variables))(views, keys)
            return jnp.concatenate(
                [actions[None], spaces.rescale(actions).reshape(1, *actions.shape)]
            )

        if player.exploration or not driver.is_plain:
            return None
        return host.translate(act, self.shapes.model, envs * spaces.observation_size)


def scan_on_host(step: Callable[..., Any], carry: Any, inputs: Any) -> tuple[Any, Any]:
    """`jax.lax.scan` as a Python loop, for simulators and for convolutions on the CPU."""
    inputs, outputs = jax.device_get(inputs), []
    for index in range(len(jax.tree.leaves(inputs)[0])):
        carry, output = step(carry, jax.tree.map(itemgetter(index), inputs))
        outputs.append(output)
    return carry, jax.tree.map(lambda *values: np.stack(values), *outputs)


def _with_lanes(state: State, lanes: Lane, envs: Any) -> State:
    return state.replace(trainer=state.trainer.replace(lanes=lanes, envs=envs))
