"""Carry on a run that was stopped, or extend one."""

import argparse

from holdover.cli.arguments import add_overrides, add_run
from holdover.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser, "epochs=40 or device=cpu")


def run(arguments: argparse.Namespace) -> None:
    if arguments.checkpoint != "last":
        raise UserError("--checkpoint: going back to the best would lose later epochs; use last")

    from holdover.api.training import carry_on

    carry_on(arguments.run, arguments.overrides, {}, trust=arguments.trust)
