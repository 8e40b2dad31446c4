"""The commands that train: `train` and `resume`; and `status`, which watches them."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from holdover.cli.arguments import add_config_dir, add_overrides, add_run, consent
from holdover.errors import UserError


def train_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, "experiment=pendulum, agent=sac or seed=1, in Hydra's grammar")
    parser.add_argument(
        "--multirun", "-m", action="store_true", help="one run for each combination of key=a,b,c"
    )
    add_config_dir(parser)
    parser.add_argument("--cfg", "-c", choices=("job",), help="print the config, and do not train")


def train(arguments: argparse.Namespace) -> None:
    """Train a new run, or a sweep of runs.

    examples:
      holdover train                                   hindsight replay on FetchReach
      holdover train experiment=pendulum agent=sac schedule=cosine
      holdover train experiment=gym env.id=Hopper-v5 --cfg job      list every key
      holdover train -m agent=ddpg,td3,sac seed=0,1,2               a sweep of nine runs
      holdover train -m seed=0,1,2,3 hydra/launcher=joblib          side by side
    """
    start = _sweep if arguments.multirun else _single
    start(arguments, arguments.config_dir)


def _single(arguments: argparse.Namespace, config_dir: Path | None) -> None:
    from holdover.api.training import start_run
    from holdover.config.compose import compose

    entries = compose(arguments.overrides, config_dir)
    if arguments.cfg:
        print(_as_yaml(entries, config_dir), end="")
    else:
        start_run(entries, {}, config_dir=config_dir)


def _sweep(arguments: argparse.Namespace, config_dir: Path | None) -> None:
    from holdover.sweeps.driver import start_sweep
    from holdover.sweeps.proposals import first_batch

    if arguments.cfg:
        jobs = first_batch(arguments.overrides, config_dir).jobs
        print(
            "".join(f"--- # {job.label}\n{_as_yaml(job.config, config_dir)}" for job in jobs),
            end="",
        )
    else:
        start_sweep(arguments.overrides, config_dir)


def _as_yaml(entries: dict[str, Any], config_dir: Path | None) -> str:
    import yaml

    from holdover.config import user_code
    from holdover.config.environment import concealed, revealed
    from holdover.config.schema import MissingKey, validate
    from holdover.tasks.lookup import spec_of

    user_code.allow_imports_for(entries, config_dir)
    try:
        checked = validate(spec_of(entries).config, revealed(entries))
        entries = concealed(checked.plain(), like=entries)
    except MissingKey as error:  # Seeing the keys is how one learns what to fill in.
        logging.getLogger(__name__).warning("before training: %s", error)
    return yaml.safe_dump(entries, sort_keys=False, allow_unicode=True)


def resume_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser, "epochs=40, device=cpu or, for a sweep, hydra/launcher=joblib")


def resume(arguments: argparse.Namespace) -> None:
    """Carry on a run or a sweep that was stopped, or extend one.

    It always goes on from the last checkpoint. To start from another, train with init_from=RUN.
    """
    if arguments.checkpoint != "last":
        raise UserError(
            "--checkpoint: a resume goes on from the last one, or it would lose later epochs; "
            "to start a new run from another, give init_from=RUN and init_checkpoint"
        )

    from holdover.api.resuming import resume_run
    from holdover.sweeps.driver import resume_sweep
    from holdover.sweeps.plan import SweepFolder

    if SweepFolder.at(arguments.run).is_sweep():
        resume_sweep(arguments.run, arguments.overrides, **consent(arguments))
    else:
        resume_run(arguments.run, arguments.overrides, {}, **consent(arguments))


def status_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a run, a sweep, or a folder above them (default: runs)"
    parser.add_argument("folder", metavar="FOLDER", nargs="?", default="runs", help=about)
    parser.add_argument("--json", action="store_true", help="print one JSON list")


def status(arguments: argparse.Namespace) -> None:
    """List runs and sweeps, with their state, progress, latest score and time left.

    examples:
      holdover status
      holdover status runs/agents --json
    """
    from holdover.report.status import status_table, statuses

    found = statuses(Path(arguments.folder).expanduser())
    print(json.dumps(found, default=vars) if arguments.json else status_table(found))
