"""`diffusion_mnist`'s training and sampling steps beside diffusers' UNet2DModel on the CPU.

    .venv/bin/python experiments/benchmarks/unet_speed.py .venv-peers/bin/python

Both networks have the same layers and parameter count. A training step is noising, the loss,
clipping, Adam and the EMA at batch 32; a sampling step is one call of the model on 40 images.
"""

import argparse
import json
import resource

import jax
import jax.numpy as jnp
from harness.recording import record
from harness.step_timing import against_torch, task_of, training_turn, turn_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has diffusers")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    task = task_of("experiment=diffusion_mnist", "data=digits", "data.size=28")
    variables, denoise = task.first_variables(0), jax.jit(task.step.loss.model.apply)
    x = jax.random.normal(jax.random.key(0), (40, 28, 28, 1))
    t, labels = jnp.linspace(0, 1, 40), jnp.arange(40) % 10
    ours = {
        "train": training_turn(task),
        "sample": turn_of(lambda: denoise(variables, x, t, labels), variables),
    }
    results = against_torch(arguments.python, "diffusers_unet_step.py", ours, arguments.rounds)
    results["peak_mb"] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
    print(json.dumps(results, indent=2))
    record("unet_speed", results)


if __name__ == "__main__":
    main()
