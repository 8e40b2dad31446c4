"""The keys of `task: diffuse`. conf/ has their defaults, and docs/diffusion.md their meaning."""

from typing import Annotated, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from holdover.config.common import Every
from holdover.config.parts import one_of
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
from holdover.diffusion.predictions import Prediction
from holdover.diffusion.samplers import Spacing
from holdover.tasks.diffuse.sampling import Sampler
from holdover.tasks.vision.config import ImageConfig

MOST_JUDGED = 100_000  # FID is usually reported on 50,000 samples.

Beta = Annotated[Probability, Field(gt=0)]


class Unet(Section):
    name: str
    widths: Annotated[tuple[Annotated[Count, Field(ge=2)], ...], Field(min_length=1)]
    blocks: Count
    attention: tuple[Natural, ...]

    @model_validator(mode="after")
    def _attends_at_its_own_levels(self) -> Self:
        if any(level >= len(self.widths) for level in self.attention):
            raise ValueError(f"model.attention takes levels from 0 to {len(self.widths) - 1}")
        return self


class Noise(Section):
    name: str
    steps: Annotated[Count, Field(ge=2, le=100_000)] | None
    zero_terminal_snr: Flag
    betas: Place | None


class RangedNoise(Noise):
    beta_start: Beta | None
    beta_end: Beta | None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.betas and (self.beta_start or self.beta_end):
            raise ValueError("noise.betas takes the place of beta_start and beta_end; give one")
        return self


class Diffusion(Section):
    prediction: Prediction
    min_snr: Positive | None
    conditional: Flag
    label_dropout: Decay | None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.label_dropout is not None and not self.conditional:
            raise ValueError("diffusion.label_dropout needs diffusion.conditional=true")
        return self


class Sample(Section):
    sampler: Sampler
    steps: Count | None
    spacing: Spacing
    eta: Probability
    guidance: NonNegative

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.eta and self.sampler != "ddim":
            raise ValueError(f"eta has no effect on {self.sampler}; choose the sampler ddim")
        return self


ANY_NOISE = one_of(
    dict.fromkeys(("linear", "scaled_linear", "sigmoid"), RangedNoise)
    | dict.fromkeys(("cosine", "own"), Noise),
    own=None,
)


class DiffuseConfig(ImageConfig):
    model: Annotated[AnySection, one_of({"unet": Unet})]
    noise: Annotated[SerializeAsAny[Noise], ANY_NOISE]
    diffusion: Diffusion
    sample: Sample

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.data.normalize is not None:
            raise ValueError("data.normalize: diffusion scales pixels to [-1, 1]; leave it null")
        if self.sample.guidance != 1 and not self.diffusion.conditional:
            raise ValueError("guidance: needs a run with diffusion.conditional=true; leave it at 1")
        if self.sample.guidance != 1 and self.diffusion.label_dropout == 0:
            raise ValueError("guidance: needs a run with diffusion.label_dropout above 0")
        return self


class Judging(Every):
    samples: Annotated[Count, Field(ge=4, le=MOST_JUDGED)] | None = None
    split: Literal["val", "test"] | None = None


class DiffuseEvalConfig(DiffuseConfig):
    """The keys of `holdover eval`, which adds `judge`, `eval.samples` and `eval.split`."""

    eval: Judging
    judge: Place | None = None
