"""From a sweep's command line to the plan for its first round, by whichever sweeper it names."""

import importlib.util
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from holdover.errors import UserError, suggest
from holdover.sweeps import until_decided
from holdover.sweeps.composing import Composer
from holdover.sweeps.grid import no_jobs
from holdover.sweeps.plan import Job, SweepFolder, SweepPlan
from holdover.sweeps.plugins import run_sweeper

NextRound = Callable[[SweepFolder, SweepPlan], SweepPlan]  # it adds no job once the sweep is over

_OURS = ("until_decided", "search")


class Proposal(NamedTuple):
    plan: SweepPlan
    examples: list[Job]  # in which to look for mistakes before any job starts
    next_round: NextRound | None = None


def is_plugin(composer: Composer) -> bool:
    """Whether the sweeper has a loop of its own, which calls for batches of jobs."""
    return not composer.sweeper.get("_target_", ".BasicSweeper").endswith(".BasicSweeper")


def propose(composer: Composer) -> Proposal:
    """The first round of a grid, of until_decided or of a search."""
    if "_target_" in composer.sweeper:
        if composer.sweeper.get("max_batch_size") is not None:
            raise UserError(
                "hydra.sweeper.max_batch_size: a grid is planned whole; "
                "limit it with hydra.launcher.n_jobs or hydra.launcher.array_parallelism"
            )
        plan = composer.plan(composer.jobs(composer.grid()))
        return Proposal(plan, plan.jobs)
    if (name := composer.sweeper.get("name")) not in _OURS:
        raise UserError(f"hydra.sweeper.name: there is no sweeper {name}; {suggest(name, _OURS)}")
    if name == "until_decided":
        plan = until_decided.first_round(composer)
        return Proposal(plan, plan.all_jobs, until_decided.next_round)
    _require_optuna()
    from holdover.sweeps.search import Searcher

    searcher = Searcher(composer)
    return Proposal(searcher.first_round(), searcher.extremes(), searcher.next_round)


def next_round_of(plan: SweepPlan, *, trust: bool) -> NextRound | None:
    """How a stored sweep goes on."""
    if plan.search:
        _require_optuna()
        from holdover.sweeps.search import Searcher

        return Searcher.resuming(plan, trust=trust).next_round
    return until_decided.next_round if plan.decision else None


def conclusion(sweep: SweepFolder, plan: SweepPlan) -> str | None:
    """What a sweep in rounds has found."""
    if plan.search:
        from holdover.sweeps import search

        return search.conclusion(sweep, plan)
    return until_decided.conclusion(sweep, plan)


def first_batch(overrides: Sequence[str], config_dir: Path | None) -> SweepPlan:
    """The plan for the jobs that would run first: all of them, if the sweep is a grid."""
    composer = Composer(overrides, config_dir)
    if not is_plugin(composer):
        return propose(composer).plan

    def stop(jobs: list[Job]) -> Sequence[float]:
        raise _Proposed(jobs)

    try:
        with tempfile.TemporaryDirectory() as scratch:
            run_sweeper(composer, Path(scratch), stop)
    except _Proposed as proposed:
        return composer.plan(proposed.args[0])
    raise no_jobs()


class _Proposed(BaseException):
    """Ends a sweeper at its first batch. It is no Exception, so no sweeper catches it."""


def _require_optuna() -> None:
    if importlib.util.find_spec("optuna") is None:
        raise UserError(
            "hydra/sweeper=search needs the `search` extra; pip install 'holdover[search]'"
        )
