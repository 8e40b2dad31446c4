"""Environments as a user would write them, in a folder that the package knows nothing of."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Counting(gym.Env):
    """The state counts up from a random start. Odd lengths terminate; even ones run out of time."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Box(1, 5, (2,))

    def __init__(self, longest=7):
        self.longest = longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([100.0 * self.np_random.integers(1, 100)], np.float32)
        self.length = self.np_random.integers(2, self.longest + 1)
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.state += 1  # in place, as some simulators do
        over = self.state[0] % 100 == self.length
        return self.state, 1.0, over and self.length % 2 == 1, over and self.length % 2 == 0, {}


class Faults:
    """Goes wrong on the training step named by $FAULT, as in "SIGKILL 25"."""

    steps = 0

    def step(self, action):
        self.steps += 1
        # A variable from `os.environ` would be a setting of the run, and stop its resume.
        kind, _, when = os.environb.get(b"FAULT", b"").decode().partition(" ")
        observation, reward, *rest = super().step(action)
        if str(self.steps) == when:
            match kind:
                case "raise":
                    raise ZeroDivisionError("the arm fell off")
                case "nan":
                    reward = np.nan
                case "huge":
                    reward = 1e30
                case name:
                    os.kill(os.getpid(), getattr(signal, name))
        return observation, reward, *rest


class Faulty(Faults, Counting):
    pass


class Probe(gym.Env):
    """Four one-hot states whose values are known.

    0 pays 1 and ends. 1 pays 0 and leads to 0. 2 pays 1, stays and runs out of time.
    3 pays -(action - 4)^2 / 4 and ends.
    """

    observation_space = Box(0, 1, (4,))
    action_space = Box(1, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(4)
        return np.eye(4)[self.state], {}

    def step(self, action):
        state, self.state = self.state, [3, 0, 2, 2][self.state]
        reward = [1.0, 0.0, 1.0, -((action[0] - 4) ** 2) / 4][state]
        return np.eye(4)[self.state], reward, state in (0, 3), state == 2, {}


class ChoosingProbe(Probe):
    action_space = Discrete(3, start=2)

    def step(self, action):
        return super().step([{2: 2, 3: 3, 4: 4}[action]])  # Some environments look an action up.


class Scripted(gym.Env):
    """Four steps that pay nothing, of which only the second succeeds, and bumps."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        info = {"is_success": self.steps == 2, "cost": self.steps, "mode": "hard"}
        info |= [{"bump": None}, {"bump": True}, {"bump": np.nan}, {}][self.steps - 1]
        return np.zeros(1), 0.0, self.steps == 4, False, info


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


class Line(gym.Env):
    """Walk to a goal on a line. Its reward can be traced by JAX."""

    action_space = Box(-1, 1, (1,))
    observation_space = Dict(
        {key: Box(-9, 9, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, success_ends=False, cliff=np.inf, render_mode=None):
        self.render_mode, self.frames = render_mode, 0
        self.success_ends, self.cliff = success_ends, cliff

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = np.zeros(1), self.np_random.uniform(-1, 1, 1)
        return self.observe(), {}

    def step(self, action):
        self.x = self.x + 0.3 * action
        success = abs(self.x - self.goal)[0] < 0.15
        info = {"is_success": success, "effort": np.abs(action), "mode": "hard", "env": self}
        ends = (self.success_ends and success) or self.x[0] > self.cliff
        return self.observe(), self.compute_reward(self.x, self.goal, info), ends, False, info

    def render(self):
        self.frames += 1  # a GIF would merge equal frames
        return np.full((4, 6, 3), self.frames, np.uint8)

    def observe(self):
        return {"observation": self.x, "achieved_goal": self.x, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (abs(achieved_goal - desired_goal).sum(-1) < 0.15) - 1.0


class FaultyLine(Faults, Line):
    pass


class SteppedLine(Line):
    action_space = Discrete(3, start=-1)

    def step(self, action):
        return super().step(np.array([action / 2]))


class NumpyLine(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) >= 0.15).astype(float)


class RowLine(Line):
    """On a batch this gives one wrong number, and no error."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0 if np.linalg.norm(achieved_goal - desired_goal) < 0.15 else -1.0


class InfoLine(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        cost = info["effort"][0] if info.get("mode") == "hard" else 0.0
        return super().compute_reward(achieved_goal, desired_goal, info) - 0.1 * cost


class EndingLine(Line):
    """Says by compute_terminated that success ends an episode."""

    def __init__(self, cliff=np.inf):
        super().__init__(success_ends=True, cliff=cliff)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(abs(achieved_goal - desired_goal)[0] < 0.15)


class PaysItsSeed(Counting):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.np_random_seed), *rest


for env in (Counting, Faulty, Probe, ChoosingProbe, Scripted, PaysItsSeed):
    gym.register(f"{env.__name__}-v0", env)
for env in (Line, SteppedLine, FaultyLine, NumpyLine, RowLine, InfoLine, EndingLine):
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=8)


def without_callback(env):
    env.unwrapped._step_callback = lambda: None
    return env
