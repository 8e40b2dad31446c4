"""How often `hydra/sweeper=until_decided` names a false winner, and how soon it finds a true one.

It runs the sweeper's own stopping rule, with its default settings, on simulated scores.

.venv/bin/python experiments/studies/until_decided_errors.py
"""

import numpy as np
import yaml
from false_winners import PEAKS, draw
from harness.recording import record

from holdover.comparison.statistics import LEVEL
from holdover.config.compose import conf_folder
from holdover.sweeps import until_decided

TRIALS = 2000
EQUAL = [(choices, scores) for choices in (2, 5) for scores in ("normal", *PEAKS)]
AHEAD = [(choices, scores) for choices in (2, 5) for scores in ("normal", "two peaks")]


def simulate(choices: int, scores: str, gap: float, trials: int = TRIALS) -> dict[str, float]:
    """Sweeps in which the first choice is `gap` deviations ahead of all the others."""
    defaults = yaml.safe_load((conf_folder() / "hydra/sweeper/until_decided.yaml").read_text())
    looks = until_decided.seeds_at_looks(
        *(defaults[k] for k in ("min_seeds", "seeds_per_round", "max_seeds"))
    )
    level, rng = until_decided.level_of_a_look(looks, choices - 1, LEVEL), np.random.default_rng(0)
    winners, seeds = [], []
    for _ in range(trials):
        table = draw(rng, scores, (choices, looks[-1]))
        table[0] += gap
        counts, wanted = [], [looks[0]] * choices
        while wanted != counts:
            counts = wanted
            seen = [row[:count] for row, count in zip(table.tolist(), counts, strict=True)]
            standing = until_decided.standing(seen, level, higher_is_better=True)
            wanted = until_decided.next_counts(counts, standing.contenders, looks)
        winners.append(standing.winner)
        seeds.append(np.mean(counts))
    true = winners.count(0) if gap else 0
    return {
        "true_winner": true / trials,
        "false_winner": (trials - winners.count(None) - true) / trials,
        "mean_seeds": round(float(np.mean(seeds)), 2),
    }


def main() -> None:
    rows = []
    for gap, cases in (0, EQUAL), (2, AHEAD):
        for choices, scores in cases:
            case = {"choices": choices, "scores": scores, "gap": gap}
            rows.append(case | simulate(choices, scores, gap))
            print(rows[-1])
    record("until_decided_errors", {"trials": TRIALS, "cases": rows})


if __name__ == "__main__":
    main()
