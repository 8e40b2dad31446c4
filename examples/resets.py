"""Periodic resets (Nikishin et al. 2022): the networks start anew, and the replay stays.

holdover train --config-dir examples experiment=reach_resets
"""

from collections.abc import Callable

from holdover.tasks import State


def reset(state: State, row: dict, fresh: Callable[[], State], every: int, until: int) -> State:
    if row["epoch"] % every or row["epoch"] > until:
        return state
    new = fresh()
    # The statistics of the observations stay, and so does the step, which drives the schedule.
    kept = {k: x for k, x in state.model["batch_stats"].items() if k not in new.model["params"]}
    for variables in new.model, new.model.get("ema", new.model):
        variables["batch_stats"] |= kept
    learning = new.trainer.learning.replace(step=state.trainer.learning.step)
    return state.replace(model=new.model, trainer=state.trainer.replace(learning=learning))
