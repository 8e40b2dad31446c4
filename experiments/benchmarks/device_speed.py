"""Training steps on the GPU beside the same machine's CPU, and ResNet-18's beside PyTorch's.

    .venv/bin/python experiments/benchmarks/device_speed.py [--device cpu] [--compile] [WORD...]

scripts/on-gpu runs this. The sides of a row take turns, and each step is awaited. "Any bits" is
`deterministic=false`. PyTorch is timed where this Python has torchvision.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from operator import call

from harness.commands import Peer
from harness.recording import record
from harness.step_timing import RESNET, STEPS, Turn, in_turns

from holdover.machine.devices import choose_device, describe
from holdover.runs.provenance import usable_cores

Sides = dict[str, tuple[str, str]]  # Each has a script of peers/, and the line that it is asked.

ROUNDS = 3
WITH_HARNESS = os.pathsep.join([sys.path[0], *filter(None, [os.getenv("PYTHONPATH")])])
RESNET_ROW = "ResNet-18, 32 images of 128x128"
IMAGE_MODELS = {
    RESNET_ROW: RESNET,
    "UNet, 32 images of 28x28": "experiment=diffusion_mnist data=digits data.size=28",
    "DiT, 32 images of 28x28": "experiment=diffusion_mnist data=digits data.size=28 model=dit",
    "ConvNeXt, 32 images of 128x128": f"{RESNET} model=convnext",
    "ViT, 32 images of 128x128": f"{RESNET} model=vit",
}
ROWS = IMAGE_MODELS | {
    "LeNet, 64 images of 28x28": "experiment=digits model=lenet data.size=28 batch_size=64",
    **{
        f"{agent}, the 40 updates of a fetch_classic cycle": f"experiment=fetch_classic {choice}"
        for agent in ("ddpg", "td3", "sac", "sac_auto")
        for choice in [f"agent={agent} replay.capacity=10000"]
    },
    "ppo, the 16 updates on a CartPole rollout": "experiment=ppo",
    "xqc, 48 updates of the mujoco recipe": "experiment=mujoco rl.updates_per_cycle=48",
}


def sides_of(row: str, device: str, torch_modes: list[str]) -> Sides:
    def ours(name: str, *settings: str) -> tuple[str, str]:
        return "holdover_step.py", " ".join((name, ROWS[row], "threads=null", *settings))

    sides = {"cpu, fp32": ours("cpu", "precision=fp32")}
    for precision in ("fp32", "bf16") if device == "gpu" and row in IMAGE_MODELS else ("fp32",):
        if device == "gpu":
            choice = "gpu", f"precision={precision}"
            sides[f"gpu, {precision}"] = ours(*choice, "deterministic=true")
            sides[f"gpu, {precision}, any bits"] = ours(*choice, "deterministic=false")
        for mode in torch_modes if row == RESNET_ROW else ():
            line = f"{device},{precision},{mode} channels_last {STEPS}"
            sides[f"PyTorch, {device}, {precision}, {mode}"] = "torch_resnet_step.py", line
    return sides


def groups_of(rows: dict[str, Sides]) -> Iterator[dict[str, Sides]]:
    """As many rows at a time as leave each side a core to compile on, and at least one."""
    group: dict[str, Sides] = {}
    for row, sides in rows.items():
        if group and sum(map(len, (*group.values(), sides))) > len(usable_cores()):
            yield group
            group = {}
        group[row] = sides
    yield group


def timed(rows: dict[str, Sides]) -> Iterator[tuple[str, dict[str, float]]]:
    """Each side has its own process, since threads could not trace their steps side by side."""
    with ExitStack() as peers:

        def started(script: str, line: str) -> Turn:
            peer = Peer(sys.executable, script, {"PYTHONPATH": WITH_HARNESS})
            return partial(peers.enter_context(closing(peer)).ask, line)

        turns = {row: {name: started(*side) for name, side in rows[row].items()} for row in rows}
        every = [turn for sides in turns.values() for turn in sides.values()]
        with ThreadPoolExecutor(len(every)) as pool:  # All have compiled before any is timed.
            list(pool.map(call, every))
        for row, sides in turns.items():
            yield row, in_turns(sides, ROUNDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("words", nargs="*", help="time only the rows that start with these")
    device, with_compile, words = vars(parser.parse_args()).values()
    modes = ["eager", *["compiled"] * with_compile] if find_spec("torchvision") else []
    names = [row for word in words or [""] for row in ROWS if row.startswith(word)]
    results = {"device": describe(choose_device(device)), "median_ms": {}}
    for group in groups_of({row: sides_of(row, device, modes) for row in names}):
        for row, times in timed(group):
            results["median_ms"][row] = times
            print(row, json.dumps(times), flush=True)
            record(f"device_speed_{device}", results)


if __name__ == "__main__":
    main()
