"""`fetch_classic` beside Stable-Baselines3 and SBX; and three whole commands.

    .venv/bin/python experiments/benchmarks/rl_speed.py .venv-peers/bin/python

The sides take turns of five cycles, a tenth of an epoch, so that a change in the machine's load
meets them all. Each side's first turn is a warm-up. No side's time includes evaluation.
"""

import argparse
import json
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from statistics import median
from typing import Any

from harness.commands import HOLDOVER, Peer, measure
from harness.recording import record
from harness.step_timing import cycles_turn

from holdover.machine.devices import choose_device, has_bf16

PEERS_OF = {"td3": ("stable_baselines3", "sbx"), "sac": ("sbx",)}
CYCLES = 5


def compare(python: str, agent: str, rounds: int) -> dict[str, Any]:
    ours = {"serial": "rl.overlap=false", "overlap": "rl.overlap=true"}
    if has_bf16(choose_device("cpu")):  # The peers stay in float32.
        ours["overlap, bf16"] = "rl.overlap=true precision=bf16"
    turns = {side: cycles_turn(CYCLES, f"agent={agent}", *ours[side].split()) for side in ours}
    with ExitStack() as stack:
        for library in PEERS_OF[agent]:
            peer = stack.enter_context(closing(Peer(python, "fetch_cycles.py")))
            turns[library] = partial(peer.ask, library, agent.upper(), CYCLES)
        first, *timed = ({side: turn() for side, turn in turns.items()} for _ in range(1 + rounds))
    results: dict[str, Any] = {
        side: {n: round(median(t[side][n] for t in timed), 2) for n in names}
        for side, names in first.items()
    }
    for side in ours:
        results[side]["speedup"] = {
            library: round(
                median(t[library]["epoch_time"] / t[side]["epoch_time"] for t in timed), 2
            )
            for library in PEERS_OF[agent]
        }
    return results


def whole_commands() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        train = (HOLDOVER, "train", "device=cpu")
        classic = measure(*train, "experiment=fetch_classic", "epochs=1", f"run_dir={folder}/a")
        return {
            "fetch_classic_peak_mb": classic.peak_mb,
            "default_run_seconds": measure(*train, f"run_dir={folder}/b").seconds,
            "help_seconds": median(measure(HOLDOVER, "--help").seconds for _ in range(5)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has the peers")
    parser.add_argument("--rounds", type=int, default=20)
    python, rounds = vars(parser.parse_args()).values()
    results: dict[str, Any] = whole_commands()
    for agent in PEERS_OF:
        results[agent] = compare(python, agent, rounds)
        print(json.dumps(results, indent=2), flush=True)
    record("rl_speed", results)


if __name__ == "__main__":
    main()
