"""DRLib's timing study: 4 agents, with and without priorities, 40 and 250 updates, each device.

    .venv/bin/python experiments/rl_timing.py [--short] [OVERRIDE...]

An agent's four settings take turns, after one that compiles. The two update counts give the fit
epoch = collection + updates x cost; the clock's own reading of collection stands beside it.
"""

import itertools
from statistics import median

import jax
import numpy as np
from recording import record
from step_timing import cycles_turn
from studies import Study

from holdover.core.devices import choose_device, describe

AGENTS = ("ddpg", "td3", "sac", "sac_auto")
UPDATES = (40, 250)
CYCLES_AN_EPOCH, CYCLES_A_TURN = 50, 2


def time_agent(rounds: int, *overrides: str) -> dict[str, dict[str, float]]:
    turns = {
        (per, updates): cycles_turn(
            CYCLES_A_TURN,
            *overrides,
            f"replay.prioritized={per}",
            f"rl.updates_per_cycle={updates}",
        )
        for per, updates in itertools.product((False, True), UPDATES)
    }
    _, *timed = ({side: turn() for side, turn in turns.items()} for _ in range(1 + rounds))

    def fitted(per: bool) -> dict[str, float]:
        epochs = [median(t[per, updates]["epoch_time"] for t in timed) for updates in UPDATES]
        cost, collection = np.polyfit(CYCLES_AN_EPOCH * np.array(UPDATES), epochs, 1)
        clocked = median(t[per, updates]["collect_time"] for t in timed for updates in UPDATES)
        return {
            **{f"epoch at {n}": round(time, 2) for n, time in zip(UPDATES, epochs, strict=True)},
            "collection": round(float(collection), 2),
            "collection by the clock": round(clocked, 2),
            "ms an update": round(1e3 * float(cost), 2),
        }

    return {"uniform": fitted(False), "prioritized": fitted(True)}


def main() -> None:
    study, results = Study.from_arguments(__doc__), {}
    for device in dict.fromkeys(map(choose_device, ("cpu", "auto"))):
        for agent in AGENTS:
            choice = (f"agent={agent}", f"device={device.platform}", *study.overrides)
            with jax.default_device(device):
                times = time_agent(1 if study.short else 5, *choice)
            results.setdefault(describe(device), {})[agent] = times
            print(describe(device), agent, times, flush=True)
    record(study.named("rl_timing"), {"seconds": results})


if __name__ == "__main__":
    main()
