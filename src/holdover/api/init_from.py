"""`init_from=RUN`: a new run that starts from another's weights and buffers."""

import hashlib
from typing import Any, NamedTuple

import jax

from holdover.config.common import RunConfig
from holdover.core.checkpoints import Checkpoints
from holdover.core.task import State, Variables
from holdover.core.transfer import Transfer, layers_of, match, transferred
from holdover.errors import UserError
from holdover.report.progress import say
from holdover.runs.folder import RunFolder
from holdover.tasks.spec import Setup

_LAYERS_NAMED = 8


class SourceRun(NamedTuple):
    folder: RunFolder
    epoch: int
    variables: Variables


def source_folder(config: RunConfig) -> RunFolder:
    try:
        return RunFolder.open(str(config.init_from))
    except UserError as error:
        raise UserError(f"init_from: {error}") from error


def open_source(config: RunConfig) -> SourceRun:
    """Only arrays are read, so a source that names code to import needs no trust."""
    folder = source_folder(config)
    try:
        checkpoint = Checkpoints(folder.checkpoints).fetch(config.init_checkpoint, ["model"])
        if checkpoint is None:
            raise UserError(f"{folder.path} has no checkpoint yet")
        return SourceRun(folder, checkpoint.position().epochs, checkpoint.read("model"))
    except UserError as error:
        raise UserError(f"init_from: {error}") from error


def plan_transfer(setup: Setup, source: SourceRun) -> Transfer:
    shapes = jax.eval_shape(lambda: setup.task.init(0)).model
    transfer = match(source.variables, shapes, setup.held_back(source.folder))
    # A scalar such as an entropy weight fits any agent, so it does not show that the models match.
    if not any(name.startswith("params.") and x.ndim for name, x in transfer.taken.items()):
        raise UserError(
            f"init_from: no layer of {source.folder.path} has the name and shape of one in this "
            "model; choose the same model, and see its layers with `holdover inspect`"
        )
    return transfer


def first_state(setup: Setup) -> tuple[State, dict[str, Any] | None]:
    """The state that a run begins with, and what run.json records of its source if it has one."""
    config = setup.config
    if not config.init_from:
        return setup.task.init(config.seed), None
    source = open_source(config)
    transfer = plan_transfer(setup, source)
    taken, anew = layers_of(transfer.taken), layers_of(transfer.anew)
    say(
        f"Took {transfer.parameters:,} parameters from {source.folder.path}, after its epoch "
        f"{source.epoch}, with their buffers: {_listed(taken)}.\n"
        f"Starting anew: {_listed(anew) + '; ' if anew else ''}the optimiser and the counters."
    )
    digest = hashlib.sha256()
    for array in transfer.taken.values():
        digest.update(array.tobytes())
    record = {"run": str(source.folder.path), "epoch": source.epoch, "sha256": digest.hexdigest()}
    state = transferred(setup.task.init(config.seed), transfer)
    return state, record | {"taken": taken, "anew": anew}


def _listed(layers: list[str]) -> str:
    more = len(layers) - _LAYERS_NAMED
    return ", ".join(layers[:_LAYERS_NAMED]) + (f" and {more} more (see run.json)" * (more > 0))
