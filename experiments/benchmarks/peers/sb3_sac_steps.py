"""The peer's side of mujoco_speed.py. Each line of input is `ENV STEPS`."""

import json
import sys
import time
from functools import cache

from stable_baselines3 import SAC


@cache
def make(env: str) -> SAC:
    return SAC("MlpPolicy", env, device="cpu", seed=0)


for line in sys.stdin:
    env, steps = line.split()
    agent, start = make(env), time.perf_counter()
    agent.learn(int(steps), reset_num_timesteps=False)
    print(json.dumps({"seconds": time.perf_counter() - start}), flush=True)
