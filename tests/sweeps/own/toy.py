"""A user's own task that costs nothing: a number that walks, and may do something in epoch 2."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from holdover.tasks import (
    Custom,
    IterationLog,
    Metric,
    RunConfig,
    Setup,
    State,
    Task,
    TaskSpec,
    recorder,
)


class Config(RunConfig):
    x: float  # the best is 0.3
    jitter: float
    bonus: float  # is added to the score
    act: str  # happens once, in the middle of the second epoch
    size: list[int]
    reward: Custom | None = None  # a function whose result is added too


class Walk(Task):
    iterations_per_epoch = 3

    def __init__(self, config, reward):
        self.config, self.reward = config, reward

    def init(self, seed):
        return State({"params": {"w": jnp.zeros(())}}, {"step": jnp.zeros((), int)})

    def advance(self, state, clock):
        config, step = self.config, int(state.trainer["step"])
        if step == 4 and config.act != "nothing" and not Path(f"{config.act}.json").exists():
            trip(config.act)
        luck = np.random.default_rng([config.seed, step]).normal()
        w = float(state.model["params"]["w"]) - (config.x - 0.3) ** 2 + config.jitter * luck
        w = np.nan if config.act == "diverge" else w
        state = State({"params": {"w": np.float32(w)}}, {"step": np.int32(step + 1)})
        return jax.device_put(state), IterationLog({}, {"train_loss": (-w, 1)})

    def evaluate(self, model, *, final):
        score = float(model["params"]["w"]) + self.config.bonus + self.reward()
        return {"score": score, "cost": -score}


def trip(act):
    signals = listening() if act.startswith("linger") else None
    seen = {
        "pid": os.getpid(),
        "cores": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
        "environment": {
            k: v for k, v in os.environ.items() if k.startswith(("CUDA", "XLA", "SLURM"))
        },
        "compiled": jax.config.jax_compilation_cache_dir,
    }
    Path(f"{act}.tmp").write_text(json.dumps(seen))
    Path(f"{act}.tmp").rename(f"{act}.json")
    if act == "raise":
        raise ValueError("the rope broke")
    if act == "exit":
        sys.exit(3)
    if act.startswith("SIG"):
        signal.raise_signal(signal.Signals[act])
    if signals:
        while signal.SIGTERM not in os.read(signals, 1):
            pass
    for _ in range(1200 if act == "wait" else 0):
        if Path("go").exists():
            break
        time.sleep(0.05)


def listening():
    """A pipe that gets the number of each signal, while the handlers stay as they are."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    return signals


def linger(state, row):
    """The act of that name, as a callback for any other task."""
    if not Path("linger.json").exists():
        trip("linger")


def build(config, context):
    reward = context.part(config.reward, "reward") if config.reward else float
    return Setup(Walk(config, reward), config.with_lengths(Walk.iterations_per_epoch))


METRICS = Metric("score", True), Metric("cost", False)
SPEC = TaskSpec(
    config=Config,
    build=build,
    metrics=METRICS,
    eval_keys=("bonus",),
    objects={"reward": recorder()},
)
