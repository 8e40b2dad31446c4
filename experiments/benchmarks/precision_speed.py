"""Each kind of network's training step on the CPU, in bf16 against fp32.

    .venv/bin/python experiments/benchmarks/precision_speed.py [NAME...]

The two sides take turns. It needs a CPU with bf16 instructions.
"""

import argparse

from harness.recording import record
from harness.step_timing import RESNET, in_turns, task_of, training_turn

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
    # These lie a little above the size from which `precision=auto` takes bf16.
    "narrow resnet": f"{RESNET} model.width=32",
    "wide unet": f"{DIFFUSION} model.widths=[64,128]",
    "pendulum": f"experiment=pendulum {CYCLE}",
    "fetch_push": f"experiment=fetch_push {CYCLE}",
    "mujoco": f"experiment=mujoco {CYCLE}",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(STEPS)}")
    parser.add_argument("--rounds", type=int, default=2)
    names, rounds = vars(parser.parse_args()).values()
    results = {}
    for name in names or STEPS:
        tasks = {p: task_of(*STEPS[name].split(), f"precision={p}") for p in ("fp32", "bf16")}
        turns = {p: training_turn(task) for p, task in tasks.items()}
        times = in_turns(turns, rounds)
        results[name] = {"median_ms": times, "speedup": round(times["fp32"] / times["bf16"], 2)}
        results[name]["parameters"] = turns["fp32"]()["parameters"]
        print(name, results[name], flush=True)
    record("precision_speed", results)


if __name__ == "__main__":
    main()
