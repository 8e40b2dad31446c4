"""Regression from images: its keys, its loss, and the way from its config to a Task."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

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
from holdover.tasks import Context, Predictions, Setup, vision
from holdover.tasks.bootstrap import estimates
from holdover.tasks.regress.outcomes import RegressionScores
from holdover.tasks.vision.data_config import Data, Labelled, LabelTable, OwnData
from holdover.tasks.vision.forward import SupervisedLoss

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


class RegressConfig(vision.BackboneConfig):
    data: Annotated[
        SerializeAsAny[Data], one_of({"table": NumericTable, "npz": NumericArchive}, OwnNumbers)
    ]
    loss: Annotated[SerializeAsAny[RegressionLoss], or_own(RegressionLoss)]


def build(config: RegressConfig, context: Context) -> Setup:
    pipeline = vision.Pipeline(config, context)
    data, section = pipeline.data, config.loss
    targets = data.train.labels
    for target, spread in zip(data.classes, np.ptp(targets.astype("f4"), axis=0), strict=True):
        if not spread:
            raise UserError(f"data: the target '{target}' is the same for every training image")
    model = pipeline.network(len(data.classes), wrapper=Rescaled)
    error = StandardisedError(section.error or "squared")
    name = section.label if isinstance(section, Part) else None
    criterion = context.part(section, "loss") if isinstance(section, Part) else error
    loss = SupervisedLoss(model, pipeline.augmentation(mixes=True), criterion, data.classes, name)

    def score(variables: Variables, split: Split) -> Results:
        predicted = pipeline.outputs(model, variables, split)
        found = estimates(RegressionScores(split.labels, predicted), len(split))
        losses = error.by_target(predicted, split.labels, variables)
        logged = {name: found[name] for name in _LOGGED if found[name] is not None}
        return {"loss": float(losses.mean()), **logged, "": Predictions(predicted, split.labels)}

    scale = {"targets": {"mean": targets.mean(0), "std": targets.std(0)}}
    return pipeline.setup(
        model, loss, score, columns="batch" in loss.asked, buffers=scale, output_noun="targets"
    )


@dataclass(frozen=True)
class StandardisedError:
    """Errors count in standard deviations, so that a target's unit does not set its weight."""

    penalty: str

    def __call__(self, predicted: Values, targets: Values, variables: Variables) -> Array:
        return self.by_target(predicted, targets, variables).mean(-1)

    def by_target(self, predicted: Any, targets: Any, variables: Variables) -> Values:
        std = variables["batch_stats"]["targets"]["std"]
        return _PENALTIES[self.penalty]((predicted - targets) / std[None])
