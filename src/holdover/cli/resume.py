"""Carry on a run or a sweep that was stopped, or extend one."""

import argparse

from holdover.cli.arguments import add_overrides, add_run, consent
from holdover.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser, "epochs=40, device=cpu or, for a sweep, hydra/launcher=joblib")


def run(arguments: argparse.Namespace) -> None:
    if arguments.checkpoint != "last":
        raise UserError(
            "--checkpoint: a resume goes on from the last one, or it would lose later epochs; "
            "to start a new run from another, give init_from=RUN and init_checkpoint"
        )

    from holdover.api.training import resume_run
    from holdover.sweeps.driver import resume_sweep
    from holdover.sweeps.plan import SweepFolder

    if SweepFolder.at(arguments.run).is_sweep():
        resume_sweep(arguments.run, arguments.overrides, **consent(arguments))
    else:
        resume_run(arguments.run, arguments.overrides, {}, **consent(arguments))
