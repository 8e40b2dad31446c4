"""Each kind of network's training step on the CPU in bf16 and in fp32, and what `auto` takes.

    .venv/bin/python experiments/benchmarks/precision_speed.py [NAME...]

The two sides take turns. `auto` chooses beforehand, from an empty cache. It needs a CPU with bf16
instructions.
"""

import argparse
import os
import tempfile
from unittest.mock import patch

import flax.linen as nn
import jax
from harness.recording import record
from harness.step_timing import RESNET, in_turns, task_of, training_turn

from holdover.api.setup import resolved
from holdover.config.compose import compose

DIGITS = "experiment=digits data.size=28 batch_size=64"
DIFFUSION = "experiment=diffusion_mnist data=digits data.size=28"
CYCLE = "rl.updates_per_cycle=24 threads=null"
STEPS = {
    "resnet": RESNET,
    "convnext": f"{RESNET} model=convnext",
    "vit": f"{RESNET} model=vit",
    "lenet": f"{DIGITS} model=lenet",
    "convnet": f"{DIGITS} model=convnet",
    "unet": DIFFUSION,
    "dit": f"{DIFFUSION} model=dit",
    # By their size, these four would be put on the wrong side.
    "narrow resnet": f"{RESNET} model.width=24",
    "narrow vit": f"{RESNET} model=vit model.width=96 model.depth=4",
    "points": "experiment=diffusion_points",
    "flax convolutions": f"{DIGITS} ~model model._target_=__main__.PlainCNN",
    "pendulum": f"experiment=pendulum {CYCLE}",
    "fetch_push": f"experiment=fetch_push {CYCLE}",
    "mujoco": f"experiment=mujoco {CYCLE}",
}


class PlainCNN(nn.Module):
    """Three million parameters, and Flax's own convolutions."""

    num_classes: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in 32, 64:
            x = nn.relu(nn.Conv(channels, (3, 3), dtype=self.dtype)(x))
        x = nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1)
        return nn.Dense(self.num_classes)(nn.relu(nn.Dense(256, dtype=self.dtype)(x)))


def choice_of(overrides: list[str]) -> str:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, HOLDOVER_CACHE=cache):
        return resolved(compose([*overrides, "device=cpu", "precision=auto"]), {})["precision"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(STEPS)}")
    parser.add_argument("--rounds", type=int, default=2)
    names, rounds = vars(parser.parse_args()).values()
    results = {}
    for name in names or STEPS:
        auto = choice_of(STEPS[name].split())
        tasks = {p: task_of(*STEPS[name].split(), f"precision={p}") for p in ("fp32", "bf16")}
        turns = {p: training_turn(task) for p, task in tasks.items()}
        times = in_turns(turns, rounds)
        results[name] = {"median_ms": times, "speedup": round(times["fp32"] / times["bf16"], 2)}
        results[name] |= {"auto": auto, "parameters": turns["fp32"]()["parameters"]}
        print(name, results[name], flush=True)
    record("precision_speed", results)


if __name__ == "__main__":
    main()
