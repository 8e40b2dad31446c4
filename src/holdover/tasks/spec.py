"""A run, opened for reading."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import flax.linen as nn
import jax
from omegaconf import DictConfig, OmegaConf

from holdover.config.common import RunConfig
from holdover.config.compose import amend
from holdover.config.schema import validate
from holdover.core.buffers import Tree, buffers
from holdover.core.checkpoints import Checkpoint
from holdover.core.loop import Goal
from holdover.core.task import Task, Variables
from holdover.errors import UserError
from holdover.machine.devices import choose_device
from holdover.runs.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

Objects = Mapping[str, Any]  # parts passed in from Python, by the section that each replaces


class Built(NamedTuple):
    task: Task
    config: RunConfig  # with all that was left open resolved
    metadata: dict[str, Any]  # what `load` needs in order to do without the data or the simulator
    fingerprint: str
    description: str
    devices: int = 1
    goal: Goal | None = None


@dataclass(frozen=True)
class TaskSpec:
    """All that the API knows of one value of `task`."""

    schema: type[RunConfig]
    build: Callable[[Any, Objects, bool], Built]  # the flag: a checkpoint will replace its `init`
    record: Mapping[str, Callable[[Any, dict[str, Any]], dict[str, Any]]]  # object -> its section
    run: Callable[..., "Run"]
    on_new_fingerprint: Callable[[], None]  # warns or refuses, when a resume finds other data
    resume_keys: tuple[str, ...] = ()  # what these commands may change, beside the common keys
    eval_keys: tuple[str, ...] = ()

    @property
    def trains(self) -> bool:
        return self.build is not refuse_imported


def refuse_imported(*_: Any) -> NoReturn:
    """The `build` of a kind whose runs are made by an importer."""
    raise UserError("this model was imported, so it has no data to train or score; use predict")


class Run:
    """What `train`, `resume` and `load` return: one checkpoint, with the run's config and log."""

    def __init__(
        self, folder: RunFolder, kind: TaskSpec, checkpoint: Checkpoint, objects: Objects
    ) -> None:
        self._folder, self._kind, self._checkpoint = folder, kind, checkpoint
        self._objects, self._metadata, self._saved = objects, folder.metadata(), folder.config()
        self._position = checkpoint.position()
        # Read now: a run that is still training will delete this checkpoint soon.
        self._stored: Variables = jax.device_put(checkpoint.read("model"))

    def __repr__(self) -> str:
        return f"<holdover run {self.path}, after epoch {self.epoch}>"

    def __fspath__(self) -> str:
        """So that `resume`, `load` and `compare` take a run as they take its path."""
        return str(self.path)

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def epoch(self) -> int:
        """How many epochs were finished at this checkpoint."""
        return self._position.epochs

    @cached_property
    def config(self) -> DictConfig:
        config = OmegaConf.create(_literal(self._saved))
        OmegaConf.set_readonly(config, True)
        OmegaConf.set_struct(config, True)
        return config

    @property
    def metrics(self) -> "pd.DataFrame":
        """The log, one row an epoch."""
        import pandas as pd

        return pd.DataFrame(self._folder.rows())

    @property
    def model(self) -> nn.Module:
        raise NotImplementedError

    @property
    def variables(self) -> Variables:
        """For `model.apply`. They are the averaged ones where the run kept an EMA."""
        return self._stored.get("ema", self._stored)

    @property
    def params(self) -> dict[str, Any]:
        return self.variables["params"]

    @property
    def buffers(self) -> Tree:
        return buffers(self.variables)

    @cached_property
    def trainer(self) -> Tree:
        """What only training needs: counters, optimiser state and target networks."""
        return Tree(self._checkpoint.read("trainer"))

    def evaluate(self, *overrides: str, trust: bool = False) -> dict[str, Any]:
        """Scores this checkpoint as training did. Needs the run's data or simulator.

        `trust` is for another run that the overrides name, such as a `judge`.
        """
        config = self._with_overrides(overrides)
        device = choose_device(config.device)
        with jax.default_device(device):
            return self._evaluate(config, jax.device_put(self.variables, device), trust)

    def _with_overrides(self, overrides: Sequence[str]) -> RunConfig:
        # A run opens on any device, whichever it was trained on.
        allowed = ("device", *self._kind.eval_keys)
        return self._for_eval(amend(self._saved | {"device": "auto"}, overrides, allowed, "eval"))

    def _for_eval(self, entries: dict[str, Any]) -> RunConfig:
        return validate(self._kind.schema, entries)

    def _evaluate(self, config: Any, variables: Variables, trust: bool) -> dict[str, Any]:
        raise NotImplementedError


def given(objects: Objects, section: str) -> Any:
    if section not in objects:
        raise UserError(
            f"this run's {section} was an object passed in from Python; "
            f"pass it again, as {section}=... to holdover.resume or holdover.load"
        )
    return objects[section]


def _literal(value: Any) -> Any:
    """Escapes `${`, so that reading a stranger's config resolves nothing."""
    if isinstance(value, dict):
        return {key: _literal(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_literal(entry) for entry in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
