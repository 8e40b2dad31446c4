"""How often `holdover compare` gives a verdict among choices that are in truth equal.

It runs compare's own tables on simulated scores, with the first choice as the baseline.

.venv/bin/python experiments/studies/false_winners.py
"""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from harness.recording import record
from until_decided_errors import EQUAL, TRIALS, draw

from holdover.comparison.groups import Group
from holdover.comparison.measures import Measure
from holdover.comparison.results import task_block
from holdover.comparison.run_log import RunLog
from holdover.comparison.stratified import stratified_difference
from holdover.comparison.verdicts import Verdict, decide

SEEDS = (3, 5, 10)
SCORE = Measure("score", "last", "", "score", "score", True, lambda run: run.rows[-1]["score"])


def verdict_rate(
    choices: int,
    scores: str,
    seeds: int,
    *,
    iqm: bool = False,
    tasks: int = 1,
    gap: float = 0,
    trials: int = TRIALS,
) -> float:
    """The share of tables with any verdict, where the baseline is `gap` deviations ahead."""
    rng, decided = np.random.default_rng(0), 0
    for _ in range(trials):
        table = draw(rng, scores, (choices, tasks * seeds))
        table[0] += gap
        if tasks == 1:
            verdicts = _on_one_task(table.tolist(), iqm)
        else:  # A whole table would spend its time on bootstrap intervals, which decide nothing.
            base, *others = table.reshape(choices, tasks, seeds).tolist()
            verdicts = decide([stratified_difference(other, base, iqm=iqm) for other in others])
        decided += bool({"better", "worse"} & set(verdicts))
    return decided / trials


def _on_one_task(table: list[list[float]], iqm: bool) -> Sequence[Verdict | None]:
    def runs(scores: list[float]) -> list[RunLog]:
        return [RunLog(Path(), [{"score": s}], {"seed": str(n)}) for n, s in enumerate(scores)]

    groups = [Group(str(choice), {None: runs(scores)}) for choice, scores in enumerate(table)]
    return [row.verdict for row in task_block(SCORE, groups, groups[0], None, iqm=iqm).results]


def main() -> None:
    rows = []
    designs = [*((seeds, 1) for seeds in SEEDS), (5, 2), (3, 5)]
    for (seeds, tasks), (choices, scores), iqm in product(designs, EQUAL, (False, True)):
        case = {"choices": choices, "scores": scores, "seeds": seeds, "tasks": tasks, "iqm": iqm}
        rows.append(case | {"false_winner": verdict_rate(**case)})
        print(rows[-1], flush=True)
    record("false_winners", {"trials": TRIALS, "cases": rows})


if __name__ == "__main__":
    main()
