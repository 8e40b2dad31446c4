"""What priorities cost the first epochs of `fetch_classic`, whose replay starts empty.

    .venv/bin/python experiments/benchmarks/priorities_speed.py

Priorities also change what the agent learns, and so what the simulator must compute. With random
actions both sides play the same episodes, which leaves the cost of the priorities themselves.
"""

import json

from harness.recording import record
from harness.step_timing import cycles_turn

ACTIONS = {
    **{f"the agent's, seed {seed}": f"seed={seed}" for seed in (100, 101, 102)},
    "random": "agent.random_actions=1",
}
CYCLES, ROUNDS = 5, 20  # two epochs


def compare(setting: str) -> dict[str, dict[str, float]]:
    turns = [cycles_turn(CYCLES, setting, f"replay.prioritized={on}") for on in (False, True)]
    _, *timed = ([turn() for turn in turns] for _ in range(1 + ROUNDS))  # The first compiles.
    uniform, prioritized = (
        {name: round(sum(times[name] for times in side) / ROUNDS, 2) for name in side[0]}
        for side in zip(*timed, strict=True)
    )
    ratios = {name: round(prioritized[name] / uniform[name], 3) for name in uniform}
    return {"uniform": uniform, "prioritized": prioritized, "ratio": ratios}


def main() -> None:
    results = {}
    for name, setting in ACTIONS.items():
        results[name] = compare(setting)
        print(name, json.dumps(results[name]), flush=True)
    record("priorities_speed", results)


if __name__ == "__main__":
    main()
