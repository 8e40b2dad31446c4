"""The keys of `task: diffuse`. conf/ has their defaults, and docs/diffusion.md their meaning."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, model_validator

from holdover.config.common import Every, RunConfig
from holdover.config.parts import OptionalPart, Part, one_of, optional_part
from holdover.config.schema import (
    AnySection,
    Count,
    Decay,
    Flag,
    Natural,
    NonNegative,
    Place,
    Positive,
    Probability,
    Section,
)
from holdover.diffusion.process import PREDICTIONS
from holdover.diffusion.samplers import SAMPLERS, Spacing
from holdover.diffusion.training import TIMES
from holdover.errors import UserError, suggest
from holdover.machine.devices import Precision
from holdover.tasks.diffuse.data import Points
from holdover.tasks.vision.config import ImageConfig, absolute_if_local
from holdover.tasks.vision.data_config import ANY_DATA, Data, OwnData

MOST_JUDGED = 100_000  # FID is usually reported on 50,000 samples.
# The prediction, the times and the spacing that each process was published with.
_USUAL = {"flow": ("velocity", "uniform", "trailing"), "edm": ("edm", "log_normal", "linspace")}
_OTHERWISE = "v", "uniform", "trailing"

Beta = Annotated[Probability, Field(gt=0)]
Choice = str | SerializeAsAny[Part] | None


def _word_or_own(words: Collection[str]) -> Any:
    """Annotates a key that names a built-in part, or one of the user's. Null is the usual one."""

    def choose(choice: Any) -> Any:
        if choice is None or isinstance(choice, Mapping):
            return optional_part(choice)
        if not (isinstance(choice, str) and choice in words):
            raise ValueError(f"{choice!r} is not an option; {suggest(choice, words)}")
        return choice

    return BeforeValidator(choose)


class Unet(Section):
    name: str
    widths: Annotated[tuple[Annotated[Count, Field(ge=2)], ...], Field(min_length=1)]
    blocks: Count
    attention: tuple[Natural, ...]
    pretrained: Annotated[str, AfterValidator(absolute_if_local)] | None = None

    @model_validator(mode="after")
    def _attends_at_its_own_levels(self) -> Self:
        if not self.pretrained and any(level >= len(self.widths) for level in self.attention):
            raise ValueError(f"model.attention takes levels from 0 to {len(self.widths) - 1}")
        return self


class Mlp(Section):
    name: str
    width: Count
    depth: Count


class Dit(Mlp):
    heads: Count
    patch: Count

    @model_validator(mode="after")
    def _divides_its_width(self) -> Self:
        if self.width % 4 or self.width % self.heads:
            raise ValueError("model.width must be a multiple of 4 and of model.heads")
        return self


class Table(Section):
    name: str
    steps: Annotated[Count, Field(ge=2, le=100_000)] | None
    zero_terminal_snr: Flag
    betas: Place | None


class RangedTable(Table):
    beta_start: Beta | None
    beta_end: Beta | None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.betas and (self.beta_start or self.beta_end):
            raise ValueError("noise.betas takes the place of beta_start and beta_end; give one")
        return self


class Flow(Section):
    name: str
    shift: Positive | None


class Edm(Section):
    name: str
    sigma_min: Positive | None
    sigma_max: Positive | None
    rho: Positive | None


class OwnNoise(Part):
    @model_validator(mode="before")
    @classmethod
    def _drop_unset_keys(cls, entries: Any) -> Any:
        """The keys that the replaced option left unset are no arguments."""
        theirs = RangedTable.model_fields | Flow.model_fields | Edm.model_fields
        is_unset = {key: value is None or value is False for key, value in entries.items()}
        return {k: value for k, value in entries.items() if not (k in theirs and is_unset[k])}


class Diffusion(Section):
    prediction: Annotated[Choice, _word_or_own(PREDICTIONS)]
    sigma_data: Positive | None = None
    times: Annotated[Choice, _word_or_own(TIMES)] = None
    min_snr: Positive | None
    weight: OptionalPart = None
    conditional: Flag
    condition: OptionalPart = None
    label_dropout: Decay | None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.condition and self.conditional:
            raise ValueError("diffusion.condition replaces the labels; set conditional to false")
        if self.label_dropout is not None and not self.has_conditions:
            raise ValueError("diffusion.label_dropout needs diffusion.conditional=true")
        if self.weight and self.min_snr:
            raise ValueError("diffusion.weight takes the place of diffusion.min_snr; give one")
        return self

    @property
    def has_conditions(self) -> bool:
        return self.conditional or self.condition is not None


class Sample(Section):
    sampler: Annotated[Choice, _word_or_own(SAMPLERS)]
    steps: Count | None
    spacing: Spacing | None
    eta: Probability
    guidance: NonNegative

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.eta and self.sampler != "ddim":
            name = getattr(self.sampler, "label", self.sampler)
            raise ValueError(f"eta has no effect on {name}; choose the sampler ddim")
        return self


class Scoring(Every):
    samples: Annotated[Count, Field(ge=4, le=MOST_JUDGED)] | None = None


def _any_data(entries: Any) -> Data:
    is_points = isinstance(entries, Mapping) and entries.get("name") == "points"
    return (_POINTS if is_points else ANY_DATA).func(entries)


_POINTS = one_of({"points": Points}, OwnData)
_NOISES: dict[str, type[Section]] = {"cosine": Table, "own": Table, "flow": Flow, "edm": Edm}
_NOISES |= dict.fromkeys(("linear", "scaled_linear", "sigmoid"), RangedTable)


def _filled(section: Section, **values: Any) -> Any:
    unset = {key: value for key, value in values.items() if getattr(section, key) is None}
    return section.model_copy(update=unset)


class Generator(Section):
    """The keys that drawing samples needs, which are all that an imported model has."""

    seed: Natural
    precision: Precision
    model: Annotated[AnySection, one_of({"unet": Unet, "dit": Dit, "mlp": Mlp})]
    noise: Annotated[AnySection, one_of(_NOISES, OwnNoise)]
    diffusion: Diffusion
    sample: Sample

    dtype = RunConfig.dtype

    def with_usual(self, shape: tuple[int, ...]) -> Self:
        """Fills in the parts that go with the process, for samples of this shape.

        A run does not store them, so the runs of a sweep over `noise` differ in that alone.
        """
        prediction, times, spacing = _USUAL.get(getattr(self.noise, "name", ""), _OTHERWISE)
        diffusion = _filled(self.diffusion, prediction=prediction, times=times)
        if diffusion.prediction == "edm":
            diffusion = _filled(diffusion, sigma_data=1.0 if len(shape) == 1 else 0.5)
        elif diffusion.sigma_data:
            raise UserError("diffusion.sigma_data has no effect without diffusion.prediction=edm")
        sample = _filled(self.sample, sampler="dpm_solver", spacing=spacing)
        return self.model_copy(update={"diffusion": diffusion, "sample": sample})

    @model_validator(mode="after")
    def _can_be_guided(self) -> Self:
        if self.sample.guidance != 1 and not self.diffusion.has_conditions:
            raise ValueError("guidance: needs a run with diffusion.conditional=true; leave it at 1")
        if self.sample.guidance != 1 and self.diffusion.label_dropout == 0:
            raise ValueError("guidance: needs a run with diffusion.label_dropout above 0")
        return self


class DiffuseConfig(Generator, ImageConfig):
    data: Annotated[SerializeAsAny[Data], BeforeValidator(_any_data)]
    loss: OptionalPart = None
    eval: Scoring

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.data.normalize is not None:
            raise ValueError("data.normalize: diffusion scales its data itself; leave it null")
        if isinstance(self.model, Unet) and self.model.pretrained and self.init_from:
            raise ValueError("init_from takes the place of model.pretrained; give one of them")
        return self


class Judging(Scoring):
    split: Literal["val", "test"] | None = None


class DiffuseEvalConfig(DiffuseConfig):
    """The keys of `holdover eval`, which adds `judge` and `eval.split`."""

    eval: Judging
    judge: Place | None = None
