"""The peers' side of the RL benchmarks: an agent with HER under the classic protocol.

Each line of input is `stable_baselines3|sbx TD3|SAC CYCLES`, and its answer is scaled to an epoch.
It does without the observation normaliser and the random actions, which only saves it time.
"""

import importlib
import json
import sys
import time
from functools import cache
from typing import Any

import gymnasium as gym
import gymnasium_robotics
import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise

gym.register_envs(gymnasium_robotics)


@cache
def make(library: str, name: str) -> Any:
    return getattr(importlib.import_module(library), name)(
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


for line in sys.stdin:
    library, name, cycles = line.split()
    agent, start = make(library, name), time.perf_counter()
    agent.learn(50 * int(cycles), reset_num_timesteps=False)
    assert agent._n_updates == agent.num_timesteps // 50 * 40, "the peer did other work"
    print(json.dumps({"epoch_time": (time.perf_counter() - start) * 50 / int(cycles)}), flush=True)
