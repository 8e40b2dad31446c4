"""The collector: it plays episodes with the algorithm's `act`, plus noise and random actions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from holdover.core.randomness import seed_for
from holdover.core.task import State, Variables
from holdover.errors import RunError
from holdover.rl import host
from holdover.rl.driver import Driver, View
from holdover.rl.envs.environments import Episode, Policy, play
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.simulators import Simulators
from holdover.rl.envs.spaces import Observation, Spaces


class Actor(NamedTuple):
    """An algorithm with its present weights. `act` gives an action and the next memory."""

    act: Callable[[View, np.random.Generator], tuple[Any, Any]]
    first_memory: np.ndarray | None = None


Snapshot = Callable[[Variables], Actor]


class Played(NamedTuple):
    episodes: int
    steps: int

    @classmethod
    def of(cls, state: State) -> "Played":
        return cls(int(state.trainer.episodes), int(state.trainer.env_steps))


@dataclass(frozen=True, kw_only=True)
class Collector:
    """Plays whole episodes on the host. A subclass may override any method.

    It keeps nothing between calls, and draws only from the generator that it is handed, so that a
    resumed run plays the same episodes.

    Args:
        spaces: The environment's spaces.
        simulators: The copies of the environment.
        seed: The run's seed.
        time_limit: The most steps of an episode.
        action_noise: The deviation of the noise on an action, where actions span -1 to 1.
        noise_hold: For how many steps, on average, that noise and the actor's own draw are held.
        random_actions: The probability of a uniformly random action.
        random_hold: For how many steps, on average, that choice and its action are held.
        random_steps: How many of the run's first steps take random actions.
        random_decay: In how many further steps their chance falls to `random_actions`.
        patience: For how many steps an achieved goal may stand still before the episode is cut.
        keep_infos: Whether an episode keeps its infos, for a reward that reads them.
        reader: What finds an episode's success in its infos.
    """

    spaces: Spaces
    simulators: Simulators
    seed: int
    time_limit: int | None = None
    action_noise: float = 0.0
    noise_hold: float = 1.0
    random_actions: float = 0.0
    random_hold: float = 1.0
    random_steps: int = 0
    random_decay: int = 0
    patience: int | None = None
    keep_infos: bool = False
    reader: InfoReader = InfoReader()  # noqa: RUF009 (it is frozen)

    def collect(self, actor: Actor, played: Played, quota: int) -> list[Episode]:
        """Rounds of one episode a simulator, by `actor`, until `played` has `quota` steps."""
        episodes: list[Episode] = []
        while played.steps < quota:
            new = self.simulators.play(partial(self._play, actor, played), len(self.simulators))
            steps = sum(len(episode.rewards) for episode in new)
            played = Played(played.episodes + len(new), played.steps + steps)
            episodes += new
        return episodes

    def exploring(self, rng: np.random.Generator, steps: int) -> Callable[..., Any]:
        """How one episode explores: a function from (propose, step, mask) to the action to take.

        `propose()` gives the algorithm's own action, `step` counts within the episode, and `mask`
        is None or says which discrete actions are allowed.

        Args:
            rng: The episode's own generator.
            steps: How many steps the run has taken before this episode.
        """
        random_steps = (self.random_steps - steps) / len(self.simulators)
        decayed = (steps - self.random_steps) / self.random_decay if self.random_decay else 1
        chance = self.random_actions + (1 - min(max(decayed, 0), 1)) * (1 - self.random_actions)
        at_random = False
        held: Any = None
        noise = held_draws(rng, self.noise_hold)

        def choose(propose: Callable[[], Any], step: int, mask: np.ndarray | None) -> Any:
            nonlocal at_random, held
            if held is None or rng.random() * self.random_hold < 1:
                at_random, held = rng.random() < chance, self._uniform(rng, mask)
            elif mask is not None and not mask[held]:
                held = self._uniform(rng, mask)
            if at_random or step < random_steps:
                return held
            action = propose()
            if self.spaces.discrete:
                return action
            return action + noise().normal(0, self.action_noise, len(action))

        return choose

    def _policy(
        self, actor: Actor, rng: np.random.Generator, steps: int, memories: list[Any]
    ) -> Policy:
        """`memories` holds the first memory, and gets each later one."""
        choose, draws = self.exploring(rng, steps), held_draws(rng, self.noise_hold)

        def act(observation: Observation, step: int, mask: np.ndarray | None) -> tuple[Any, Any]:
            view, proposed, memory = View(observation, mask, memories[-1]), None, None

            def propose() -> Any:
                return actor.act(view, draws())[0] if proposed is None else proposed

            if view.memory is not None:  # A memory must follow the steps with a random action too.
                proposed, memory = actor.act(view, draws())
            action, command = self._with_command(choose(propose, step, mask))
            if memory is not None:
                memory[-self.spaces.action_size :] = self.spaces.as_vector(action)
                memories.append(memory)
            return action, command

        return act

    def _play(self, actor: Actor, played: Played, env: gym.Env, lane: int) -> Episode:
        seed = seed_for(self.seed, "train episode", played.episodes + lane)
        memories: list[Any] = [actor.first_memory]
        episode = play(
            env,
            self.spaces,
            self._policy(actor, np.random.default_rng([seed, 1]), played.steps, memories),
            seed=seed,
            limit=self.time_limit,
            keep_infos=self.keep_infos,
            patience=self.patience,
            reader=self.reader,
        )
        if not np.isfinite(episode.success or 0.0):
            raise RunError(
                f"in the episode with seed {seed} the environment reported an is_success of "
                f"{episode.success}; report true or false, or leave the key out"
            )
        if actor.first_memory is None:
            return episode
        return episode._replace(memories=np.stack(memories[:-1]))

    def _uniform(self, rng: np.random.Generator, mask: np.ndarray | None) -> Any:
        if mask is not None:
            return rng.choice(np.flatnonzero(mask))
        size = self.spaces.action_size
        return rng.integers(size) if self.spaces.discrete else rng.uniform(-1, 1, size)

    def _with_command(self, action: Any) -> tuple[Any, Any]:
        """The action as the replay stores it, and as the environment takes it."""
        low, high, middle, reach = self._bounds
        if self.spaces.discrete:
            return np.int32(action), low[0] + action
        action = action.clip(-1, 1).astype(np.float32)
        return action, np.clip(middle + action * reach, low, high).reshape(self.spaces.action_shape)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        low, high = np.array([self.spaces.action_low, self.spaces.action_high])
        return low, high, (low + high) / 2, (high - low) / 2


def held_draws(rng: np.random.Generator, hold: float) -> Callable[[], np.random.Generator]:
    """Gives each step a generator. On average, `hold` steps in a row get the same draws."""
    seed: Any = None

    def of_this_step() -> np.random.Generator:
        nonlocal seed
        if seed is None or rng.random() * hold < 1:
            seed = rng.integers(2**63)
        return np.random.default_rng(seed)

    return of_this_step if hold > 1 else lambda: rng


def snapshots_of(driver: Driver, variables: Variables) -> Snapshot:
    """A function that binds `act` to a copy of the variables, since the learner donates its own."""
    size = driver.spaces.observation_size

    def plain(variables: Variables, observation: jax.Array, key: jax.Array) -> jax.Array:
        return driver.act(variables, View(observation), key)[0]

    program = host.translate(plain, variables, size) if driver.is_plain else None
    act = jax.jit(lambda copy, view, seed: driver.act(copy, view, jax.random.key(seed)))

    def in_numpy(variables: Variables) -> Actor:
        assert program
        bound = program.bind(variables)
        return Actor(lambda view, rng: (bound(view.observation, rng), None))

    def compiled(variables: Variables) -> Actor:
        copy = jax.tree.map(jnp.copy, variables)

        def call(view: View, rng: np.random.Generator) -> tuple[Any, Any]:
            action, memory = act(copy, driver.completed(view), rng.integers(2**32, dtype=np.uint32))
            return np.asarray(action, float), None if memory is None else np.array(memory)

        return Actor(call, driver.blank_view.memory)

    return in_numpy if program else compiled
