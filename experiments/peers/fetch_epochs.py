"""The peers' side of rl_speed.py: an agent with HER under the classic protocol.

    python fetch_epochs.py stable_baselines3|sbx TD3|SAC EPOCHS

It does without the observation normaliser and the random actions, which only saves it time.
"""

import importlib
import json
import sys
import time
from importlib.metadata import version

import gymnasium as gym
import gymnasium_robotics
import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise

library, name, epochs = sys.argv[1:]
gym.register_envs(gymnasium_robotics)
agent = getattr(importlib.import_module(library), name)(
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
    replay_buffer_class=HerReplayBuffer,
    replay_buffer_kwargs={"n_sampled_goal": 4, "goal_selection_strategy": "future"},
    policy_kwargs={"net_arch": [256, 256]},
    device="cpu",
    seed=0,
    **({"ent_coef": 0.2} if name == "SAC" else {}),
)
seconds = []
for _ in range(int(epochs)):
    start = time.perf_counter()
    agent.learn(50 * 50, reset_num_timesteps=False)
    seconds.append(time.perf_counter() - start)
work = {"step": agent._n_updates, "env_steps": agent.num_timesteps}
packages = ("sbx-rl", "jax") if library == "sbx" else ("stable-baselines3", "torch")
print(json.dumps({"seconds": seconds, "work": work, "versions": {p: version(p) for p in packages}}))
