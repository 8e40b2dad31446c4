"""The keys of `task: regress`. conf/ has their defaults, and docs/classify.md their meaning."""

from typing import Annotated, Any, Literal, Self

from pydantic import SerializeAsAny, model_validator

from holdover import data
from holdover.config.schema import Custom, Section, one_of, plain_or_own
from holdover.tasks import Context
from holdover.tasks.vision.backbone_config import BackboneConfig
from holdover.tasks.vision.data_config import Data, Labelled, LabelTable, OwnData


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


class OwnRegressionLoss(RegressionLoss, Custom):
    model_config = Custom.model_config

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.error:
            raise ValueError("loss.error has no effect on a loss of your own; make it null")
        return self


class RegressConfig(BackboneConfig):
    data: Annotated[
        SerializeAsAny[Data], one_of({"table": NumericTable, "npz": NumericArchive}, OwnNumbers)
    ]
    loss: Annotated[SerializeAsAny[RegressionLoss], plain_or_own(RegressionLoss, OwnRegressionLoss)]
