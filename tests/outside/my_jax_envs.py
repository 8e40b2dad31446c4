"""Small JAX environments, as a user would write them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv
from gymnasium.spaces import Box, Dict, Discrete


class Walk(NamedTuple):
    side: jax.Array
    steps: jax.Array


class Cue(FuncEnv):
    """The first observation shows a side, and the third action is paid for naming it.

    A third choice is never allowed, and costs much.
    """

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(3, start=1)

    def initial(self, rng, params=None):
        return Walk(jax.random.randint(rng, (), 0, 2), 0)

    def transition(self, state, action, rng, params=None):
        return state._replace(steps=state.steps + 1)

    def observation(self, state, rng, params=None):
        return jnp.array([(2 * state.side - 1) * (state.steps == 0), state.steps / 4])

    def reward(self, state, action, next_state, rng, params=None):
        return 10.0 * self.has_won(state, action) - 1000.0 * (action == 3)

    def terminal(self, state, rng, params=None):
        return state.steps == 3

    def state_info(self, state, params=None):
        return {"action_mask": jnp.array([1, 1, 0])}

    def transition_info(self, state, action, next_state, params=None):
        return {"is_success": self.has_won(state, action), "cost": 0.5}

    def has_won(self, state, action):
        return (state.steps == 2) & (action - 1 == state.side)

    def render_init(self):
        return None

    def render_image(self, state, screen):
        return screen, np.full((8, 8, 3), 60 * int(state.steps), np.uint8)


class Aim(FuncEnv):
    """It never ends. Each action is paid for its nearness to a target between 12 and 18."""

    observation_space = Dict({"steps": Box(0, np.inf, ()), "target": Box(12, 18, (1,))})
    action_space = Box(10, 20, (1,))

    def initial(self, rng, params=None):
        return {"steps": 0, "target": jax.random.uniform(rng, (1,), minval=12, maxval=18)}

    def transition(self, state, action, rng, params=None):
        return self.initial(rng) | {"steps": state["steps"] + 1}

    def observation(self, state, rng, params=None):
        return state

    def reward(self, state, action, next_state, rng, params=None):
        return -100 * abs(action - state["target"])[0]

    def terminal(self, state, rng, params=None):
        return False


class Lamp(FuncEnv):
    """One step, in which the left or the right half of a picture is lit."""

    observation_space, action_space = Box(0, 255, (8, 8, 1), np.uint8), Discrete(2)

    def initial(self, rng, params=None):
        return jax.random.randint(rng, (), 0, 2)

    def transition(self, state, action, rng, params=None):
        return state

    def observation(self, state, rng, params=None):
        is_lit = jnp.arange(8)[None, :, None] // 4 == state
        return jnp.broadcast_to(255 * is_lit, (8, 8, 1)).astype(jnp.uint8)

    def reward(self, state, action, next_state, rng, params=None):
        return action == state

    def terminal(self, state, rng, params=None):
        return True


class Line(FuncEnv):
    """A point on a line, which is to be brought to a goal."""

    observation_space = Dict({key: Box(-9, 9, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = Box(-1, 1, (1,))

    def initial(self, rng, params=None):
        places = jax.random.uniform(rng, (2, 1), minval=-1)
        return dict(zip(self.observation_space, places, strict=True))

    def transition(self, state, action, rng, params=None):
        return state | {"achieved_goal": state["achieved_goal"] + 0.5 * action}

    def observation(self, state, rng, params=None):
        return state

    def reward(self, state, action, next_state, rng, params=None):
        return self.compute_reward(next_state["achieved_goal"], next_state["desired_goal"], {})

    def terminal(self, state, rng, params=None):
        return False

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (abs(achieved - desired)[..., 0] > 0.2)
