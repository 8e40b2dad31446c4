"""`info["action_mask"]`, in exploring, acting and targets."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete

import holdover
from holdover import UserError, rl


class Doors(gym.Env):
    """Door k pays k. The best one is open at the first of two steps, and shut at the second."""

    observation_space, action_space = Box(0, 2, (1,)), Discrete(3)
    MASKS = ([0, 1, 1], [1, 1, 0], [0, 0, 0])

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {"action_mask": np.int8(self.MASKS[0])}

    def step(self, action):
        assert self.MASKS[self.steps][action], "that door is shut"
        self.steps += 1
        info = {"action_mask": np.int8(self.MASKS[self.steps])}
        return np.float32([self.steps]), float(action), self.steps == 2, False, info


DOORS = ["experiment=gym", "agent=dqn", "epochs=1", "batch_size=32", "schedule.base_lr=0.01"]
DOORS += ["agent={hidden:[],gamma:1,tau:0.1,random_actions:0.5,random_hold:3}", "eval.episodes=1"]
DOORS += ["rl={cycles_per_epoch:5,steps_per_cycle:40,updates_per_cycle:300,random_steps:40}"]
DOORS += ["replay.capacity=300"]


def test_a_shut_door_is_never_tried_and_counts_in_no_target():
    run = holdover.train(*DOORS, env=Doors)
    assert run.metrics["return"].iloc[-1] == run.evaluate()["return"] == 2 + 1
    first = np.float32([0])
    assert run.q(first, [1, 2]) == pytest.approx([1 + 1, 2 + 1], abs=0.05)
    assert (run.act(first), run.act(first, mask=[1, 1, 0])) == (2, 1)
    run.export("doors.onnx")
    inputs = {"observation": first[None], "action_mask": np.array([[True, True, False]])}
    assert onnxruntime.InferenceSession("doors.onnx").run(None, inputs)[0].tolist() == [1]
    with pytest.raises(UserError, match="allows no action"):
        run.act(first, mask=[0, 0, 0])
    with pytest.raises(UserError, match="Discrete, from 0 to 2, not 3"):
        run.q(first, 3)
    offline = ("rl.steps_per_cycle=0", "rl.random_steps=0", f"replay.preload={run.path}")
    quiet = [each.replace(",random_actions:0.5,random_hold:3", "") for each in DOORS]
    again = holdover.train(*quiet, *offline, env=Doors)
    assert (again.replay.rows.next_mask == run.replay.rows.next_mask).all()


@pytest.mark.parametrize("double", [True, False])
def test_the_target_takes_the_best_action_that_is_allowed(double):
    spaces = rl.Spaces.of(Doors.observation_space, Doors.action_space)
    agent = rl.dqn(hidden=[], normalize=False, gamma=1, double=double, spaces=spaces)
    params = {"critic": {"output": {"kernel": np.zeros((1, 3)), "bias": np.float32([5, 7, 9])}}}
    seen, zeros = np.zeros((3, 1)), np.zeros(3)
    batch = rl.Batch(seen, zeros, zeros, seen, zeros > 0, zeros, next_mask=np.tri(3, dtype=bool))
    target = agent.td_target({"params": params}, rl.Learning(0, params, {}), batch)
    assert target.tolist() == [5, 7, 9]


@pytest.mark.parametrize(
    ("mask", "message"), [([1, 1], "for each of the 3 actions"), ([0, 0, 0], "allows no action")]
)
def test_a_faulty_mask_gets_one_line(mask, message):
    class Faulty(Doors):
        MASKS = (mask, *Doors.MASKS[1:])

    with pytest.raises(UserError, match=message):
        holdover.train(*DOORS, env=Faulty)


def test_masks_that_only_the_training_episodes_have_are_honoured(tiny):
    class LeftOnly(gym.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"action_mask": [1, 0]}

        def step(self, action):
            return *self.env.step(action)[:4], {"action_mask": [1, 0]}

    run = holdover.train(*tiny, "agent=dqn", "env.id=CartPole-v1", wrappers=[(LeftOnly, "train")])
    assert not run.replay.rows.action.any()
