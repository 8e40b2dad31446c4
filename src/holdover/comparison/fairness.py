"""Why two groups' numbers may not be set against each other, however clearly they differ."""

from holdover.comparison.budgets import ALIKE, steps_per_epoch
from holdover.comparison.groups import Group
from holdover.comparison.measures import Measure
from holdover.comparison.run_log import RunLog
from holdover.runs.metrics import is_time


def objection(
    measure: Measure, groups: tuple[Group, Group], ours: list[RunLog], theirs: list[RunLog]
) -> str | None:
    """The reason for giving no verdict and the way out, as a clause. None if there is no reason.

    Args:
        measure: What is compared.
        groups: A group and its baseline.
        ours: The group's runs that have a value.
        theirs: The baseline's.
    """
    name, runs = measure.source, [*ours, *theirs]
    if measure.higher_is_better is None:
        return f"no run says which way it is better; add --lower {name} or --higher {name}"
    if any(map(measure.is_shared, runs)):
        return "other jobs shared the machine; time the runs one after the other"
    a, b = (group.unnamed_tasks for group in groups)
    if a and b and a != b and not measure.is_speed:
        key = next(iter(a))[0]
        return f"they ran other tasks; add --per {key}, or --by {key} to compare the tasks"
    if any(map(measure.flatters, runs)):
        checkpoint = " --checkpoint best" * (measure.reduce == "best")
        return f"its episodes chose the model; `holdover eval SWEEP{checkpoint}` plays others"
    if ours and theirs and _methods(ours, measure) != _methods(theirs, measure):
        return "it was not measured in the same way for both"
    if measure.unit == "epoch_time" and _epochs_differ(ours, theirs):
        return "their epochs have other numbers of env_steps; compare total_time --at one budget"
    return None


def _methods(runs: list[RunLog], measure: Measure) -> set[object]:
    """A stored evaluation's caveat has its overrides, and another tool's marks a stand-in."""
    name = measure.source
    if is_time(name) and name != "epoch_time":
        return set()
    return {run.caveats[name] if name in run.evaluated else name in run.caveats for run in runs}


def _epochs_differ(*sides: list[RunLog]) -> bool:
    lengths = [
        [steps_per_epoch(run, "env_steps") or 0 for run in runs if run.counts_epochs]
        for runs in sides
    ]
    if not all(each and all(each) for each in lengths):
        return False
    shorter, longer = sorted(sum(each) / len(each) for each in lengths)
    return shorter < ALIKE * longer
