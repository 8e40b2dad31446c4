"""Stable-Baselines3's side of rl_speed.py: TD3 with HER under the classic protocol.

It does without the observation normaliser and the random actions, which only saves it time.
"""

import json
import sys
import time

import gymnasium as gym
import gymnasium_robotics
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.noise import NormalActionNoise

gym.register_envs(gymnasium_robotics)
agent = sb3.TD3(
    "MultiInputPolicy",
    gym.make("FetchPush-v4"),
    learning_rate=1e-3,
    buffer_size=1_000_000,
    learning_starts=0,
    batch_size=256,
    tau=0.01,
    gamma=0.98,
    train_freq=(1, "episode"),
    gradient_steps=40,
    action_noise=NormalActionNoise(np.zeros(4), np.full(4, 0.2)),
    replay_buffer_class=sb3.HerReplayBuffer,
    replay_buffer_kwargs={"n_sampled_goal": 4, "goal_selection_strategy": "future"},
    policy_kwargs={"net_arch": [256, 256]},
    device="cpu",
    seed=0,
)
seconds = []
for _ in range(int(sys.argv[1])):
    start = time.perf_counter()
    agent.learn(50 * 50, reset_num_timesteps=False)
    seconds.append(time.perf_counter() - start)
work = {"step": agent._n_updates, "env_steps": agent.num_timesteps}
versions = {"stable-baselines3": sb3.__version__, "torch": torch.__version__}
print(json.dumps({"seconds": seconds, "work": work, "versions": versions}))
