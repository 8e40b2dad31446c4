"""Regression from images: its keys, its loss, and the way from its config to a Task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from pydantic import SerializeAsAny, model_validator

from holdover import data
from holdover.config.parts import Part, one_of, or_own
from holdover.config.schema import Section
from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.errors import UserError
from holdover.models.classifier import Rescaled
from holdover.tasks import Context, Predictions, Setup
from holdover.tasks.bootstrap import estimates
from holdover.tasks.regress.outcomes import RegressionScores
from holdover.tasks.vision.backbones import Backbone
from holdover.tasks.vision.config import BackboneConfig
from holdover.tasks.vision.data_config import Data, Labelled, LabelTable, OwnData
from holdover.tasks.vision.forward import Extras, SupervisedLoss, outputs_of, with_extras
from holdover.tasks.vision.history import with_pretrained
from holdover.tasks.vision.setup import augmentation_for, own_loss

Values = Float[Array, "batch targets"]

_PENALTIES = {"squared": jnp.square, "absolute": jnp.abs, "huber": optax.huber_loss}
_LOGGED = ("mae", "rmse", "r2")


class NumericArchive(Labelled):
    def _arguments(self, labelled: bool) -> dict[str, Any]:
        return super()._arguments(labelled) | {"numeric": True}


class NumericTable(NumericArchive, LabelTable):
    @model_validator(mode="after")
    def _lists_no_classes(self) -> Self:
        if self.multilabel or self.separator:
            raise ValueError("data.multilabel and data.separator are for task=classify")
        return self


class OwnNumbers(OwnData):
    def source(self, context: Context, *, labelled: bool = True) -> data.Source:
        return data.arrays(self._arrays(context), str(self.label), numeric=True)


class RegressionLoss(Section):
    error: Literal["squared", "absolute", "huber"] | None = None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.error and issubclass(type(self), Part):
            raise ValueError("loss.error has no effect on a loss of your own; make it null")
        return self


class RegressConfig(BackboneConfig):
    data: Annotated[
        SerializeAsAny[Data], one_of({"table": NumericTable, "npz": NumericArchive}, OwnNumbers)
    ]
    loss: Annotated[SerializeAsAny[RegressionLoss], or_own(RegressionLoss)]


def build(config: RegressConfig, context: Context) -> Setup:
    context = with_pretrained(context, config.model)
    data = config.data.prepare(context)
    targets, peak = data.train.labels, data.preprocessing.peak
    for name, spread in zip(data.classes, np.ptp(targets.astype("f4"), axis=0), strict=True):
        if not spread:
            raise UserError(f"data: the target '{name}' is the same for every training image")
    backbone = Backbone(config, context, data, len(data.classes), wrapper=Rescaled)
    shape = jax.ShapeDtypeStruct((config.batch_size, len(data.classes)), "f4")
    own = own_loss(config.loss, context, shape, shape) if isinstance(config.loss, Part) else None
    augment = augmentation_for(config, context, mixes=True)
    loss = RegressorLoss(backbone.model, peak, augment, config.loss.error or "squared", own)

    def score(variables: Variables, split: Split) -> Results:
        predicted = outputs_of(backbone.model, variables, split, peak, config.batch_size)
        found = estimates(RegressionScores(split.labels, predicted), len(split))
        losses = loss.penalties(variables, predicted, split.labels)
        logged = {name: found[name] for name in _LOGGED if found[name] is not None}
        return {"loss": float(losses.mean()), **logged, "": Predictions(predicted, split.labels)}

    scale = {"targets": {"mean": targets.mean(0), "std": targets.std(0)}}
    return backbone.setup(loss, score, buffers=scale, output_noun="targets")


@dataclass(frozen=True)
class RegressorLoss(SupervisedLoss):
    error: str
    own: Callable[[Values, Values], Any] | None = None

    def of_outputs(
        self, variables: Variables, outputs: Values, labels: Values
    ) -> tuple[Array, Extras]:
        if self.own is None:
            return self.penalties(variables, outputs, labels).mean(), {}
        losses, extras = with_extras(self.own(outputs, labels))
        return losses.mean(), extras

    def penalties(self, variables: Variables, predicted: Any, targets: Any) -> Values:
        """Errors count in standard deviations, so that a target's unit does not set its weight."""
        std = variables["batch_stats"]["targets"]["std"]
        return _PENALTIES[self.error]((predicted - targets) / std[None])
