"""A run, opened for reading."""

import inspect
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property, wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.core import eval_context
from omegaconf import DictConfig, OmegaConf

from holdover.config import identity
from holdover.config.common import RunConfig
from holdover.config.compose import amend
from holdover.config.environment import revealed
from holdover.config.hooks import build_metrics
from holdover.config.objects import Objects
from holdover.config.schema import validate
from holdover.core.buffers import Tree, buffers, named_leaves
from holdover.core.checkpoints import Checkpoint
from holdover.core.plan import MetricFunction, apply_metrics
from holdover.core.task import Results, Variables, averaged
from holdover.errors import UserError
from holdover.export.files import Inference, Weights, export_onnx, export_safetensors
from holdover.machine.devices import choose_device, computing
from holdover.report.outputs import check_outputs
from holdover.report.overview import run_html
from holdover.report.summary import shown_path
from holdover.runs.folder import RunFolder
from holdover.tasks.evaluation import Evaluation
from holdover.tasks.spec import Context, Setup, TaskSpec
from holdover.trees import flatten

if TYPE_CHECKING:
    import pandas as pd


_owners: dict[int, Path] = {}  # the run of each array that a `Run.variables` has given out


def runs_holding(arrays: Iterable[Any]) -> dict[Path, list[Any]]:
    """Those of the arrays that are variables of an open run, by that run's folder."""
    found: dict[Path, list[Any]] = {}
    for array in arrays:
        if id(array) in _owners:
            found.setdefault(_owners[id(array)], []).append(array)
    return found


def _checking_arguments(method: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a wrong argument cost one line, as a wrong key does."""
    signature = inspect.signature(method)

    @wraps(method)
    def checked(*arguments: Any, **named: Any) -> Any:
        try:
            signature.bind(*arguments, **named)
        except TypeError as error:
            names = list(signature.parameters)[1:]
            hint = "; write a setting as a string, 'key=value'" * ("overrides" in names)
            raise UserError(f"{method.__name__}({', '.join(names)}): {error}{hint}") from None
        return method(*arguments, **named)

    return checked


class Answer(NamedTuple):
    """What `holdover predict` prints for one input.

    Attributes:
        record: Its object in the list that `--json` prints.
        rows: Its rows of the table, all of one length. Columns of numbers are aligned right.
        header: The names of the columns, which are printed once, above the first answer.
    """

    record: Mapping[str, Any]
    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()


class Run:
    """What `train`, `resume` and `load` return: one checkpoint, with the run's config and log.

    A task may extend it, for example with a `predict`, and name the subclass in its TaskSpec.
    """

    def __init__(
        self, folder: RunFolder, spec: TaskSpec, checkpoint: Checkpoint, context: Context
    ) -> None:
        self._folder, self._spec, self._checkpoint = folder, spec, checkpoint
        self._context, self._metadata, self._saved = context, folder.metadata(), folder.config()
        self._position = checkpoint.position()
        # The arrays are read now, because a run that is still training deletes old checkpoints.
        self._arrays = averaged(checkpoint.read("model"))

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _checking_arguments(member))

    def __repr__(self) -> str:
        return f"<holdover run {shown_path(self.path)}, after epoch {self.epoch}>"

    def _repr_html_(self) -> str:
        return run_html(self._folder, self.epoch, self._named_buffers)

    def __fspath__(self) -> str:
        """Lets `resume`, `load` and `compare` take a run as they take its path."""
        return str(self.path)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._folder.path

    @property
    def epoch(self) -> int:
        """How many epochs were finished at this checkpoint."""
        return self._position.epochs

    @cached_property
    def config(self) -> DictConfig:
        """The stored config, read-only."""
        config = OmegaConf.create(_literal(self._saved))
        OmegaConf.set_readonly(config, True)
        OmegaConf.set_struct(config, True)
        return config

    @property
    def metrics(self) -> "pd.DataFrame":
        """The log, one row an epoch."""
        import pandas as pd

        return pd.DataFrame(self._folder.rows())

    @cached_property
    def model(self) -> Any:
        """The Flax module, for `model.apply(run.variables, ...)`."""
        config = self._with_overrides(())
        self._check_code()
        # The first read may come from a traced function, where the build must still compute.
        with eval_context(), self._computing(config), closing((setup := self._build(config)).task):
            return setup.model

    @cached_property
    def variables(self) -> Variables:
        """For `model.apply`. They are the averaged ones where the run kept an EMA."""
        choose_device("auto", strict=False)
        with eval_context():  # A first read under `jit` would otherwise cache tracers.
            variables = jax.device_put(self._arrays)
        for array in jax.tree.leaves(variables):
            _owners[id(array)] = self.path
            weakref.finalize(array, _owners.pop, id(array), None)
        return variables

    @property
    def params(self) -> dict[str, Any]:
        """The parameters, as nested dicts."""
        return self.variables["params"]

    @property
    def buffers(self) -> Tree:
        """The `batch_stats`, by attribute: `run.buffers.bn1.mean`."""
        return buffers(self.variables)

    @cached_property
    def trainer(self) -> Tree:
        """What only training needs: counters, optimiser state and target networks."""
        return Tree(self._checkpoint.read("trainer"))

    @_checking_arguments
    def evaluate(self, *overrides: str, trust: bool = False) -> dict[str, Any]:
        """Scores this checkpoint as training did. It needs the run's data or simulator.

        Args:
            overrides: Changes for this evaluation, such as `"eval.split=val"`.
            trust: Whether another run that the overrides name, such as a `judge`, may import code.
        """
        with self._evaluating(overrides) as (config, variables):
            return self._evaluate(config, variables, trust)

    def evaluation(self, overrides: Sequence[str], trust: bool) -> Evaluation:
        """Serves `holdover eval`, for a run or a sweep. A task overrides it to show more.

        An override may name `predictions` and `video` as keyword arguments. The command passes
        those options on, and refuses the ones that are not named.

        Args:
            overrides: As for `evaluate`.
            trust: As for `evaluate`.
        """
        results = self.evaluate(*overrides, trust=trust)
        return Evaluation(results, lambda: self._details(results))

    def predict_each(self, inputs: Sequence[str], *_: Any, **options: Any) -> Iterator[Answer]:
        """Yields an Answer for each input. A task overrides it to serve `holdover predict`.

        Args:
            inputs: The command's arguments after the run, such as files and folders.
            options: Those of `draw`, `out` and `threshold` that were given. An override names the
                ones that it takes as keyword arguments, and the command refuses the others.
        """
        raise UserError(f"the task of {self.path} has no `predict`; try `holdover eval`")

    @_checking_arguments
    def export(self, path: str | PathLike[str]) -> float:
        """Writes the model for use without JAX, and returns its largest difference in the check.

        Args:
            path: An .onnx file for the pass that `inference` gives, or a .safetensors file for
                `weights`. An earlier export is replaced only once the new one has passed its check,
                and no other file ever is.
        """
        file = Path(path).expanduser()
        check_outputs([file], "--out", (".onnx", ".safetensors"), flatten(self._saved).values())
        if file.suffix.lower() == ".safetensors":
            return export_safetensors(self.weights(), file, epoch=self.epoch)
        # The check is made on the CPU, because a GPU's TF32 products would fail it.
        with computing("cpu", strict=False):
            return export_onnx(self.inference(), self._arrays, file, epoch=self.epoch)

    def inference(self) -> Inference:
        """The pass that an ONNX export computes. A task's own subclass of Run gives it."""
        raise UserError(
            "this run's task gives no inference pass for ONNX; export a .safetensors file, "
            "or give the task's Run a method `inference`"
        )

    def weights(self) -> Weights:
        """What a safetensors export holds: the variables by dotted name, and the run's metadata."""
        return Weights(dict(named_leaves(self._arrays)), self._metadata)

    @property
    def _named_buffers(self) -> dict[str, Any]:
        return dict(named_leaves(self._arrays.get("batch_stats", {})))

    @property
    def _objects(self) -> Objects:
        return self._context.objects

    @property
    def _checkpoint_name(self) -> str:
        """Tells this checkpoint from the run's others, for the names of files."""
        position = self._position
        return f"epoch{self.epoch}" + f"-iteration{position.iterations}" * position.is_mid_epoch

    @contextmanager
    def _evaluating(self, overrides: Sequence[str]) -> Iterator[tuple[Any, Variables]]:
        """Gives the config with these overrides, and the variables on the device that it names."""
        config = self._with_overrides(overrides)
        self._check_code()
        parts = identity.own_parts(self._saved, self._objects)
        with identity.running(parts), self._computing(config) as device:
            yield config, jax.device_put(self._arrays, device)

    def _check_code(self) -> None:
        """A notebook may have reloaded a module since it opened the run."""
        if not self._context.changed_code:
            identity.check_scoring_code(self._folder, self._objects)

    def _computing(self, config: RunConfig) -> AbstractContextManager[Any]:
        return computing(
            config.device,
            deterministic=config.deterministic,
            matmul_precision=config.matmul_precision,
            strict=False,
        )

    def _build(self, config: RunConfig) -> Setup:
        if self._spec.build is None:
            raise UserError("this model was imported, so it has no data to score; use predict")
        return self._spec.build(config, self._context)

    def _with_overrides(self, overrides: Sequence[str]) -> Any:
        return self._for_eval(self._amended(overrides))

    def _amended(self, overrides: Sequence[str]) -> dict[str, Any]:
        # A run opens on any device, whichever it was trained on.
        entries = amend(self._saved | {"device": "auto"}, overrides, self._eval_keys, "eval")
        # No callback is called here, so none needs its token.
        needed = {key: value for key, value in entries.items() if key != "callbacks"}
        return entries | revealed(needed, trust=self._folder.trust)

    @property
    def _eval_keys(self) -> tuple[str, ...]:
        return ("device", *self._spec.eval_keys)

    def _for_eval(self, entries: dict[str, Any]) -> RunConfig:
        return validate(self._spec.config, entries)

    def _evaluate(self, config: Any, variables: Variables, trust: bool) -> dict[str, Any]:
        setup = self._build(config)
        with closing(setup.task):
            # A key that `eval` may change is there to choose other data on purpose.
            is_as_trained = config == self._with_overrides([f"device={config.device}"])
            if is_as_trained and setup.fingerprint != self._folder.info()["fingerprint"]:
                self._spec.on_new_fingerprint()
            results = self._with_metrics(config, setup.task.evaluate(variables, final=True))
        return {name: float(value) for name, value in results.items() if not np.ndim(value)}

    def _with_metrics(self, config: RunConfig, results: Results) -> Results:
        """Scores any Predictions by the user's metrics."""
        return apply_metrics(self._metrics_at_hand(config), results)

    def _metrics_at_hand(self, config: RunConfig) -> Mapping[str, MetricFunction]:
        """The user's metrics, without those that were objects and have not been passed again."""
        at_hand = self._objects.get("metrics", {})
        sections = {n: s for n, s in config.metrics.items() if n in at_hand or not s.is_given}
        return build_metrics(sections, self._objects)

    def _details(self, results: dict[str, Any]) -> str:
        """What `holdover eval` prints below the figures. It may draw pictures too."""
        return ""


def _literal(value: Any) -> Any:
    """Escapes `${`, so that reading a stranger's config resolves nothing."""
    if isinstance(value, dict):
        return {key: _literal(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_literal(entry) for entry in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
