"""Times the LeNet and ConvNet training steps against eager PyTorch on the CPU, taking turns.

    python experiments/cnn_step_speed.py PYTHON_WITH_TORCH

PyTorch runs in both memory layouts, with and without Holdover's malloc settings. The ratio is
against the fastest of the four.
"""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import optax
from recording import record

from holdover.core.allocator import LARGEST_KEPT, keep_freed_memory
from holdover.models import ConvNet, LeNet

BATCH, SIDE, CLASSES = 64, 28, 10
MODELS = {"lenet": LeNet(CLASSES), "convnet": ConvNet(CLASSES)}
STEPS, WARM_UP = 12, 2  # a turn; the first steps refill the caches and are not counted
PEER = Path(__file__).parent / "peers" / "torch_cnn_step.py"
MALLOC = {
    "default malloc": {},
    "tuned malloc": {
        "MALLOC_MMAP_THRESHOLD_": str(LARGEST_KEPT),
        "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
        "MALLOC_ARENA_MAX": "1",
    },
}

Turn = Callable[[], dict[str, Any]]


def holdover_turn(name: str) -> Turn:
    model, optimizer = MODELS[name], optax.sgd(1e-3, momentum=0.9, nesterov=True)
    images = jax.random.uniform(jax.random.key(0), (BATCH, SIDE, SIDE, 1))
    labels = jnp.arange(BATCH) % CLASSES
    variables = jax.jit(model.init)(jax.random.key(1), images)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    state = variables, optimizer.init(variables["params"])

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, images: jax.Array, labels: jax.Array) -> Any:
        variables, momentum = state

        def loss(params: Any) -> tuple[jax.Array, Any]:
            current = variables | {"params": params}
            logits, stats = model.apply(current, images, True, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), stats

        gradients, stats = jax.grad(loss, has_aux=True)(variables["params"])
        updates, momentum = optimizer.update(gradients, momentum)
        return stats | {"params": optax.apply_updates(variables["params"], updates)}, momentum

    def turn() -> dict[str, Any]:
        nonlocal state
        seconds = []
        for _ in range(STEPS):
            start = time.perf_counter()
            state = jax.block_until_ready(step(state, images, labels))
            seconds.append(time.perf_counter() - start)
        return {"seconds": seconds, "parameters": parameters}

    return turn


def torch_turn(peer: subprocess.Popen, name: str, layout: str) -> dict[str, Any]:
    assert peer.stdin is not None
    assert peer.stdout is not None
    print(name, layout, STEPS, file=peer.stdin, flush=True)
    if not (reply := peer.stdout.readline()):
        raise SystemExit("the peer stopped; does that interpreter have PyTorch?")
    return json.loads(reply)


def compare(name: str, peers: dict[str, subprocess.Popen], rounds: int) -> dict[str, Any]:
    turns = {"holdover": holdover_turn(name)} | {
        f"torch, {layout}, {malloc}": partial(torch_turn, peer, name, layout)
        for malloc, peer in peers.items()
        for layout in ("channels_last", "default")
    }
    first = [turn() for turn in turns.values()]  # compiles
    assert len({reply["parameters"] for reply in first}) == 1, "the two networks differ"
    seconds: dict[str, list[float]] = {side: [] for side in turns}
    for _ in range(rounds):
        for side, turn in turns.items():
            seconds[side] += turn()["seconds"][WARM_UP:]
    ours, *theirs = map(median, seconds.values())
    return {
        "torch": first[-1]["version"],
        "median_ms": {side: round(1e3 * median(times), 2) for side, times in seconds.items()},
        "fastest_ms": {side: round(1e3 * min(times), 2) for side, times in seconds.items()},
        "speedup": round(min(theirs) / ours, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has PyTorch")
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    keep_freed_memory()
    jax.config.update("jax_platforms", "cpu")
    pipe = subprocess.PIPE
    start = partial(subprocess.Popen, [arguments.python, PEER], stdin=pipe, stdout=pipe, text=True)
    results = {"batch": BATCH, "rounds": arguments.rounds, "load_before": os.getloadavg()[0]}
    with ExitStack() as stack:
        peers = {key: stack.enter_context(start(env=os.environ | MALLOC[key])) for key in MALLOC}
        models = {name: compare(name, peers, arguments.rounds) for name in MODELS}
    print(json.dumps(models, indent=2))
    record("cnn_step_speed", results | models)


if __name__ == "__main__":
    main()
