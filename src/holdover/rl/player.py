"""An agent playing, as pure functions: one step of an episode, and whole episodes in JAX.

Environments that play side by side are lanes. The functions here are those of one lane, unless
they say otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from holdover.core.randomness import apart_from
from holdover.core.task import Variables
from holdover.rl.algorithm import Batch, Totals
from holdover.rl.driver import Driver, View
from holdover.rl.envs.environments import LARGEST
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.jax_envs import JaxEnv, Timestep, next_keys, timestep_of
from holdover.rl.envs.spaces import Spaces

FAULTS = "env faults"  # In totals, how often the environment gave what no agent can learn from.
_TEST_LANES = 16


class Held(NamedTuple):
    """The last draw of whether to act at random, and of the action for that."""

    at_random: Array
    action: Array
    noise: Array | None  # The data of the key for the last step's noise, where that is held too.


class Lane(NamedTuple):
    """An open episode: what the agent acts on next, and its scores so far."""

    view: View
    steps: Array
    rewards: Array
    success: Array
    logged: dict[str, Array]
    is_faulty: Array
    held: Held | None


class Choice(NamedTuple):
    action: Array  # as the algorithm has it
    command: Array  # as the environment takes it
    memory: Any
    held: Held | None


@dataclass(frozen=True, kw_only=True)
class Exploration:
    """What `Collector.exploring` does on the host, with the same settings."""

    action_noise: float = 0.0
    noise_hold: float = 1.0
    random_actions: float = 0.0
    random_hold: float = 1.0
    random_steps: int = 0
    random_decay: int = 0

    def begin(self, spaces: Spaces) -> Held:
        noise = jax.random.key_data(jax.random.key(0)) if self.noise_hold > 1 else None
        return Held(jnp.bool(False), jnp.asarray(spaces.blank_action), noise)

    def noise_key(self, lane: Lane, key: Array) -> Array:
        """This step's `key`, or the last step's again while its noise is held."""
        if not lane.held or lane.held.noise is None:
            return key
        renewal = jax.random.uniform(apart_from(key, 1))
        is_new = (lane.steps == 0) | (renewal * self.noise_hold < 1)
        return jnp.where(is_new, key, jax.random.wrap_key_data(lane.held.noise))

    def choose(
        self, spaces: Spaces, proposed: Array, lane: Lane, taken: Array, key: Array
    ) -> tuple[Array, Held]:
        """The action in place of the algorithm's, after the run has `taken` so many steps."""
        assert lane.held
        noise_key = self.noise_key(lane, key)
        draws, uniform, _ = jax.random.split(apart_from(key), 3)
        *_, noise = jax.random.split(apart_from(noise_key), 3)
        (renewal, randomness), mask = jax.random.uniform(draws, (2,)), lane.view.mask
        decayed = (taken - self.random_steps) / self.random_decay if self.random_decay else 1
        chance = self.random_actions + (1 - jnp.clip(decayed, 0, 1)) * (1 - self.random_actions)
        new = Held(randomness < chance, _uniform(spaces, mask, uniform), lane.held.noise)
        held = where((lane.steps == 0) | (renewal * self.random_hold < 1), new, lane.held)
        if held.noise is not None:
            held = held._replace(noise=jax.random.key_data(noise_key))
        if mask is not None:
            held = held._replace(action=jnp.where(mask[held.action], held.action, new.action))
        if not spaces.discrete:
            noisy = proposed + self.action_noise * jax.random.normal(noise, proposed.shape)
            proposed = jnp.clip(noisy, -1, 1)
        return jnp.where(held.at_random | (taken < self.random_steps), held.action, proposed), held


@dataclass(frozen=True)
class Player:
    driver: Driver
    reader: InfoReader
    exploration: Exploration | None = None

    def begin(self, first: Timestep) -> Lane:
        spaces, zero = self.driver.spaces, jnp.float32(0)
        view = self.driver.completed(View(first.observation, first.mask))
        held = self.exploration.begin(spaces) if self.exploration else None
        logged = dict.fromkeys(self.reader.summed, zero)
        return Lane(
            view, jnp.int32(0), zero, jnp.float32(jnp.nan), logged, self._fault(first), held
        )

    def choose(self, variables: Variables, taken: Any, lane: Lane, key: Array | None) -> Choice:
        """With no `key` it is greedy. The run has `taken` so many steps."""
        spaces, held = self.driver.spaces, lane.held
        exploration, noise_key = self.exploration, key
        if exploration and key is not None:
            noise_key = exploration.noise_key(lane, key)
        action, memory = self.driver.act(variables, lane.view, noise_key)
        action = action.astype(spaces.blank_action.dtype)
        if exploration and key is not None:
            action, held = exploration.choose(spaces, action, lane, taken, key)
            if memory is not None:
                memory = memory.at[-spaces.action_size :].set(spaces.as_vector(action))
        return Choice(action, spaces.rescale(action), memory, held)

    def follow(self, lane: Lane, choice: Choice, after: Timestep) -> tuple[Lane, Batch]:
        """The lane after a step, and that step as a batch has it."""
        is_any = self.reader.success == "any"
        # The environment is not at fault for what it makes of an action that is not finite.
        is_faulty = self._fault(after) & jnp.isfinite(choice.action).all()
        mask = None if after.mask is None else after.mask | ~after.mask.any()
        step = Batch(
            lane.view.observation,
            choice.action,
            after.reward,
            after.observation,
            after.terminated,
            weight=jnp.float32(1),
            mask=lane.view.mask,
            next_mask=mask,
            memory=lane.view.memory,
            truncated=after.truncated & ~after.terminated,
        )
        return Lane(
            View(after.observation, mask, choice.memory),
            lane.steps + 1,
            lane.rewards + after.reward,
            jnp.fmax(lane.success, after.success) if is_any else after.success,
            jax.tree.map(jnp.add, lane.logged, after.logged),
            lane.is_faulty | is_faulty,
            choice.held,
        ), step

    def _fault(self, timestep: Timestep) -> Array:
        vector, _ = self.driver.spaces.parted(timestep.observation)
        numbers = jnp.append(jnp.zeros(0) if vector is None else vector, timestep.reward)
        is_faulty = ~(abs(numbers) <= LARGEST).all()
        if timestep.mask is None:
            return is_faulty
        return is_faulty | ~(timestep.mask.any() | timestep.terminated | timestep.truncated)


def episode_totals(lanes: Lane, ended: Array) -> Totals:
    """The log's sums over the lanes, or over lanes at many times, whose episode has `ended`."""
    scores = {
        "train_return": lanes.rewards,
        "train_length": lanes.steps,
        "train_success_rate": jnp.nan_to_num(lanes.success),
    }
    count = ended.sum(dtype=jnp.float32)
    totals = {
        name: (jnp.sum(x, where=ended, dtype=jnp.float32), count) for name, x in scores.items()
    }
    return totals | {FAULTS: (lanes.is_faulty.sum(dtype=jnp.float32), count)}


class Playing(NamedTuple):
    """Lanes that began together. One whose episode is over stays as it ended."""

    lanes: Lane
    states: Any
    keys: Array
    is_over: Array


@dataclass(frozen=True)
class Episodes:
    """Whole episodes of a JAX environment, one in each lane, and each from its seed."""

    player: Player
    env: JaxEnv

    def begin(self, seeds: Array) -> Playing:
        def of_one(seed: Array) -> Playing:
            now, later = next_keys(jax.random.PRNGKey(seed))
            result = self.env.reset(now)
            return Playing(self.player.begin(self._seen(result)), result.state, later, jnp.bool(0))

        return jax.vmap(of_one)(seeds)

    def step(
        self, variables: Variables, playing: Playing, taken: Array | None = None
    ) -> tuple[Playing, Batch]:
        """One step of all lanes. They are greedy unless told how many steps the run has `taken`."""

        def of_one(before: Playing) -> tuple[Playing, Batch]:
            now, later = next_keys(before.keys)
            own = None if taken is None else apart_from(jax.random.wrap_key_data(before.keys))
            choice = self.player.choose(variables, taken, before.lanes, own)
            result = self.env.step(before.states, choice.command, now)
            lane, step = self.player.follow(before.lanes, choice, self._seen(result))
            after = Playing(lane, result.state, later, result.terminated | result.truncated)
            return where(before.is_over, before, after), step

        return jax.vmap(of_one)(playing)

    def _seen(self, result: Any) -> Timestep:
        return timestep_of(result, self.player.driver.spaces, self.player.reader)


class Greedy:
    """Plays the test episodes of a JAX environment."""

    def __init__(self, episodes: Episodes) -> None:
        self._spaces, self._begin = episodes.player.driver.spaces, jax.jit(episodes.begin)
        self._step = jax.jit(lambda variables, playing: episodes.step(variables, playing)[0])
        self.whole = jax.jit(self._whole)

    def __call__(self, variables: Variables, seeds: Sequence[int]) -> Lane:
        """Each episode's lane as it ends.

        They are always played in equal batches, so that an episode's bits do not depend on how
        many others there are, and one compilation serves any number.
        """
        play = self._on_host if needs_host_loop(self._spaces) else self.whole
        padded = np.pad(np.array(seeds, np.uint32), (0, -len(seeds) % _TEST_LANES), "edge")
        ends = [play(variables, batch) for batch in padded.reshape(-1, _TEST_LANES)]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(seeds)], *ends)

    def _whole(self, variables: Variables, seeds: Array) -> Lane:
        step = partial(self._step, variables)
        return jax.lax.while_loop(lambda x: ~x.is_over.all(), step, self._begin(seeds)).lanes

    def _on_host(self, variables: Variables, seeds: Any) -> Lane:
        playing = self._begin(seeds)
        while not np.asarray(playing.is_over).all():
            playing = self._step(variables, playing)
        return playing.lanes


def needs_host_loop(spaces: Spaces) -> bool:
    """On the CPU, a convolution inside a compiled loop runs many times slower."""
    device = jax.default_device.value
    platform = getattr(device, "platform", device) or jax.default_backend()
    return bool(spaces.images) and platform == "cpu"


def where(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` for each array of two trees, by a `condition` for each of their leading rows."""

    def choose(one: Array, other: Array) -> Array:
        shape = jnp.shape(condition) + (1,) * (jnp.ndim(one) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, shape), one, other)

    return jax.tree.map(choose, if_true, if_false)


def _uniform(spaces: Spaces, mask: Array | None, key: Array) -> Array:
    if not spaces.discrete:
        return jax.random.uniform(key, (spaces.action_size,), minval=-1, maxval=1)
    draws = jax.random.uniform(key, (spaces.action_size,))
    return jnp.argmax(draws if mask is None else jnp.where(mask, draws, -1))
