"""A user's own pendulum, which does something once, in the middle of its second epoch."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv


class Tripwire(PendulumEnv):
    def __init__(self, act="nothing"):
        super().__init__()
        self.act, self.steps = act, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 45 and self.act != "nothing" and not Path(f"{self.act}.json").exists():
            self.trip()
        return super().step(action)

    def trip(self):
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        seen = {"pid": os.getpid(), "cores": cores, "cards": os.getenv("CUDA_VISIBLE_DEVICES")}
        Path(f"{self.act}.tmp").write_text(json.dumps(seen))
        Path(f"{self.act}.tmp").rename(f"{self.act}.json")
        if self.act == "raise":
            raise ValueError("the rope broke")
        if self.act == "exit":
            sys.exit(3)
        if self.act.startswith("SIG"):
            signal.raise_signal(signal.Signals[self.act])
        for _ in range(1200 if self.act.startswith("wait") else 0):
            if Path("go").exists():
                break
            time.sleep(0.05)


gym.register("Tripwire-v0", Tripwire)
