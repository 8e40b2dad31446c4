"""DRLib's timing study: 4 agents, with and without priorities, 40 and 250 updates, each device.

    .venv/bin/python experiments/studies/rl_timing.py [--short] [OVERRIDE...]

All sixteen settings take turns, after one that compiles. The two update counts give the fit
epoch = collection + updates x cost; the clock's own reading of collection stands beside it.
"""

import itertools
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context
from statistics import median

import jax
import numpy as np
from harness.recording import record
from harness.step_timing import cycles_turn
from harness.study import Study

from holdover.machine.devices import choose_device, describe

AGENTS = ("ddpg", "td3", "sac", "sac_auto")
REPLAYS = {"uniform": False, "prioritized": True}
UPDATES = (40, 250)
CYCLES_AN_EPOCH, CYCLES_A_TURN = 50, 2

Times = dict[str, float]
kept_turn = cache(cycles_turn)


def turns(platform: str, *overrides: str) -> list[Times]:
    """One at each count of updates."""
    with jax.default_device(choose_device(platform)):
        settings = (f"device={platform}", *overrides)
        return [kept_turn(CYCLES_A_TURN, *settings, f"rl.updates_per_cycle={n}")() for n in UPDATES]


def fitted(pair: list[Times]) -> Times:
    epochs = [times["epoch_time"] for times in pair]
    cost, collection = np.polyfit(CYCLES_AN_EPOCH * np.array(UPDATES), epochs, 1)
    return {
        **{f"epoch at {n}": time for n, time in zip(UPDATES, epochs, strict=True)},
        "collection": collection,
        "collection by the clock": median(times["collect_time"] for times in pair),
        "ms an update": 1e3 * cost,
    }


def time_device(platform: str, rounds: int, overrides: list[str]) -> dict[str, Times]:
    """The median of the rounds' own fits, since the machine's speed may move between rounds."""
    fits: dict[tuple[str, str], list[Times]] = {s: [] for s in itertools.product(AGENTS, REPLAYS)}
    with ExitStack() as stack:  # a process for each agent, or they would evict each other's code
        pools = {
            agent: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for agent in AGENTS
        }
        for agent, replay in [*fits] * (1 + rounds):
            choice = (f"agent={agent}", f"replay.prioritized={REPLAYS[replay]}", *overrides)
            fits[agent, replay].append(
                fitted(pools[agent].submit(turns, platform, *choice).result())
            )
    return {
        ", ".join(side): {name: round(median(fit[name] for fit in timed), 2) for name in first}
        for side, (first, *timed) in fits.items()
    }


def main() -> None:
    study, results = Study.from_arguments(__doc__), {}
    for device in dict.fromkeys(map(choose_device, ("cpu", "auto"))):
        times = time_device(device.platform, 1 if study.short else 5, study.overrides)
        results[describe(device)] = times
        print(describe(device), *times.items(), sep="\n", flush=True)
    record(study.named("rl_timing"), {"seconds": results})


if __name__ == "__main__":
    main()
