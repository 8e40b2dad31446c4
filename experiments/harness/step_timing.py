"""Timing Holdover's own compiled step in turns with a peer's."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from statistics import median
from typing import Any

import jax
from harness.commands import Peer

from holdover.api.setup import prepared
from holdover.config.compose import compose
from holdover.core.clock import Clock
from holdover.machine.process import LARGEST_KEPT
from holdover.tasks import Context
from holdover.tasks.lookup import spec_of

STEPS, WARM_UP = 12, 2  # a turn; the first steps refill the caches and are not counted
MALLOC = {
    "default malloc": {},
    "tuned malloc": {
        "MALLOC_MMAP_THRESHOLD_": str(LARGEST_KEPT),
        "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
        "MALLOC_ARENA_MAX": "1",
    },
}
RESNET = "experiment=images data=digits data.channels=3 data.size=128 batch_size=32"

Turn = Callable[[], dict[str, Any]]


def task_of(*overrides: str) -> Any:
    entries = compose(["device=cpu", *overrides])
    kind = spec_of(entries)
    with prepared(kind, entries, Context()) as ready:
        return ready.setup.task


def cycles_turn(cycles: int, *overrides: str, experiment: str = "fetch_classic") -> Turn:
    """So many cycles of an agent. Their times are scaled to an epoch."""
    task = task_of(f"experiment={experiment}", *overrides)
    state = task.init(0)

    def turn() -> dict[str, float]:
        nonlocal state
        clock = Clock()
        for _ in range(cycles):
            with clock.measure("epoch_time"):
                state, _ = task.advance(state, clock)
        names = ("epoch_time", "collect_time", "update_time")
        return {name: clock.read()[name] * task.iterations_per_epoch / cycles for name in names}

    return turn


def training_turn(task: Any) -> Turn:
    """The step that `holdover train` runs, on a batch that is already on the device."""
    first = task.init(0)
    shapes = jax.eval_shape(lambda: first.model)
    work = task.workload(first)
    state, *others = work.arguments

    def step() -> Any:
        nonlocal state
        state = work.step(state, *others)[0]
        return state

    return turn_of(step, shapes)


def turn_of(call: Callable[[], Any], variables: Any) -> Turn:
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - start

    return lambda: {"seconds": [seconds() for _ in range(STEPS)], "parameters": parameters}


def against_torch(python: str, script: str, ours: dict[str, Turn], rounds: int) -> dict[str, Any]:
    """PyTorch runs in both layouts and with both mallocs. The ratio is against its fastest."""
    default, tuned = (Peer(python, script, env) for env in MALLOC.values())
    with closing(default), closing(tuned):
        peers = dict(zip(MALLOC, (default, tuned), strict=True))
        return {name: _compare(name, turn, peers, rounds) for name, turn in ours.items()}


def in_turns(turns: dict[str, Turn], rounds: int) -> dict[str, float]:
    """Each side's median step in milliseconds, after a turn that compiles."""
    sizes = {turn()["parameters"] for turn in turns.values()}
    assert len(sizes) == 1, f"the networks differ in size: {sizes}"
    seconds: dict[str, list[float]] = {side: [] for side in turns}
    for side in [*turns] * rounds:
        seconds[side] += turns[side]()["seconds"][WARM_UP:]
    return {side: round(1e3 * median(times), 2) for side, times in seconds.items()}


def _compare(name: str, ours: Turn, peers: dict[str, Peer], rounds: int) -> dict[str, Any]:
    theirs = {
        f"torch, {layout}, {malloc}": partial(peer.ask, name, layout, STEPS)
        for malloc, peer in peers.items()
        for layout in ("channels_last", "default")
    }
    times = in_turns({"holdover": ours} | theirs, rounds)
    return {
        "torch": next(iter(theirs.values()))()["version"],
        "median_ms": times,
        "speedup": round(min(times[side] for side in theirs) / times["holdover"], 2),
    }
