"""From a diffusion model's config to its Task."""

import logging
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdover.config.objects import Objects
from holdover.config.parts import Part
from holdover.core.compiling import code_cache, jit_for_one_use
from holdover.core.task import Results, Variables
from holdover.data.lists import read_numbers
from holdover.diffusion import NoiseSchedule
from holdover.diffusion.predictions import check_prediction
from holdover.errors import UserError, blame
from holdover.models.unet import Denoising, UNet
from holdover.tasks import Context, Setup, key_for
from holdover.tasks.diffuse.config import DiffuseConfig, Noise, Sample
from holdover.tasks.diffuse.losses import DenoisingLoss, validation_scores
from holdover.tasks.diffuse.pictures import columns_for, grid
from holdover.tasks.diffuse.sampling import Sampling, draw, labels_in_turn
from holdover.tasks.networks import network_for
from holdover.tasks.vision.setup import augmentation_for, image_task

_log = logging.getLogger(__name__)
_NEARLY_NOISE = 0.02  # This is also the lowest level of the validation loss.
_LABEL_DROPOUT = 0.1
_GRID_SAMPLES = 40
_SAMPLER_STEPS = {"ddpm": None, "ddim": 50, "dpm_solver": 20}  # None means all of them.


def build(config: DiffuseConfig, context: Context) -> Setup:
    settings, restoring = config.diffusion, context.restoring
    noise = stand_in(config.noise) if restoring else _schedule(config.noise)
    if not restoring:
        levels = noise.tables()["alphas_cumprod"]
        check_prediction(settings.prediction, levels)
        if levels[-1] > _NEARLY_NOISE:
            _log.warning(
                f"noise: after its {len(levels)} steps alphas_cumprod is still {levels[-1]:.2g}, "
                "and sampling starts from pure noise; raise the betas or the steps"
            )
        config = config.model_copy(update={"noise": _resolved(config.noise, len(levels))})
    sampling = sampling_of(config.sample, config.noise)
    data = config.data.prepare(context, labelled=settings.conditional)
    if data.train.labels.ndim > 1:
        raise UserError("data: it is multi-label, and diffusion takes one class an image at most")
    model = make_model(config, context.objects, len(data.classes), noise)
    peak, shape = data.preprocessing.peak, data.preprocessing.shape
    dropout = _LABEL_DROPOUT if settings.label_dropout is None else settings.label_dropout
    init = _compiled_init(model, shape)
    with blame("model"):
        images, t = jnp.zeros((2, *shape)), jnp.zeros(2, int)
        output = jax.eval_shape(model.apply, jax.eval_shape(init, np.uint32(0)), images, t)
    if (found := jax.tree.map(jnp.shape, output)) != images.shape:
        raise UserError(f"model: must keep the images' shape {images.shape}, not give {found}")
    if isinstance(config.model, Part) and model.num_classes and not restoring:
        _check_labels(model, init(np.uint32(0)), shape, is_dropped=dropout > 0)

    def show(variables: Variables) -> Results:
        labels = labels_in_turn(_GRID_SAMPLES, model.num_classes)
        drawn = draw(model, variables, shape, sampling, labels, seed=0)
        return {
            "samples": grid(drawn, _GRID_SAMPLES, columns_for(_GRID_SAMPLES, model.num_classes))
        }

    return image_task(
        config,
        context,
        data,
        model=model,
        init=lambda seed: init(np.uint32(seed)),
        loss=DenoisingLoss(
            model, peak, augmentation_for(config, context), dropout, settings.min_snr
        ),
        score=partial(validation_scores, model, peak=peak, predictions=bool(config.metrics)),
        show=show,
        held_back=lambda source: ("noise",),  # The noise schedule is this run's own choice.
    )


def make_model(
    config: DiffuseConfig, objects: Objects, classes: int, noise: NoiseSchedule
) -> Denoising:
    classes = classes if config.diffusion.conditional else 0
    network = network_for(
        config, objects, lambda: UNet(classes, **config.model.settings()), classes
    )
    return Denoising(network, noise, config.diffusion.prediction, classes)


def _check_labels(
    model: Denoising, variables: Variables, shape: tuple[int, ...], *, is_dropped: bool
) -> None:
    """Refuses a table that lacks a label's row. JAX then gives NaN, or repeats the last row."""
    rows, rng = model.num_classes + is_dropped, np.random.default_rng(0)
    # A last layer that starts at zero would hide the label.
    params = jax.tree.map(
        lambda x: np.asarray(x + rng.normal(0, 0.01, x.shape), x.dtype), variables.get("params", {})
    )
    noisy, t = rng.normal(size=(1, *shape)).astype("f4"), np.zeros(1, int)
    apply = jit_for_one_use(model.apply)
    first, before, last = (
        np.asarray(apply(variables | {"params": params}, noisy, t, np.array([label])), float)
        for label in (0, max(rows - 2, 0), rows - 1)
    )
    is_repeated = np.array_equal(last, before) and not np.array_equal(last, first)
    if np.isfinite(first).all() and (is_repeated or not np.isfinite(last).all()):
        meaning = 'which stands for "no class"' if is_dropped else "the last class"
        raise UserError(
            f"model: it has no embedding for the label {rows - 1}, {meaning}; "
            f"give its nn.Embed {rows} rows, num_classes{' + 1' * is_dropped}"
        )


def stand_in(section: Noise) -> NoiseSchedule:
    """A schedule of the right length that reads no file of betas. A checkpoint fills its tables."""
    return _schedule(section.model_copy(update={"betas": None, "name": "linear"}))


def sampling_of(section: Sample, noise: Noise) -> Sampling:
    total: Any = noise.steps
    steps = section.steps or min(_SAMPLER_STEPS[section.sampler] or total, total)
    if steps > total:
        raise UserError(f"steps: a sampler can take up to the schedule's {total}, not {steps}")
    return Sampling(**section.settings(without=("steps",)), steps=steps)


def _schedule(section: Noise) -> NoiseSchedule:
    chosen = {key: value for key, value in section.settings().items() if value is not None}
    if section.betas:
        chosen["betas"] = tuple(read_numbers(section.betas, "noise.betas"))
    return NoiseSchedule(section.name, **chosen)  # type: ignore[arg-type]


def _resolved(section: Noise, steps: int) -> Noise:
    if section.steps not in (None, steps):
        raise UserError(f"noise.steps: {section.betas} has {steps} betas; leave it null")
    if section.betas:
        zero = section.zero_terminal_snr
        return Noise(name="own", steps=steps, zero_terminal_snr=zero, betas=section.betas)
    return section.model_copy(update={"steps": steps})


@code_cache
def _compiled_init(model: Denoising, shape: tuple[int, ...]) -> Any:
    blank = np.zeros((1, *shape), np.float32), np.zeros(1, np.int32)
    return jit_for_one_use(lambda seed: model.init(key_for(seed, "init"), *map(jnp.asarray, blank)))
