"""From a diffusion model's config to its Task."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdover.config.parts import Part, bind
from holdover.core.compiling import code_cache, jit_for_one_use
from holdover.core.task import Results, Variables
from holdover.data import ImageData, Split
from holdover.data.lists import read_numbers
from holdover.diffusion import NoiseSchedule, Process, edm, flow, squared_error
from holdover.diffusion.training import TIMES
from holdover.errors import UserError, blame
from holdover.models.pretrained_unet import PretrainedUNet, graft_unet, load_unet
from holdover.tasks import Context, Setup, key_for
from holdover.tasks.diffuse.config import DiffuseConfig, RangedTable, Table, Unet
from holdover.tasks.diffuse.data import prepare
from holdover.tasks.diffuse.losses import DenoisingLoss, Examples, validation_scores
from holdover.tasks.diffuse.model import Denoising, make_model
from holdover.tasks.diffuse.pictures import columns_for, grid, scatter
from holdover.tasks.diffuse.quality import sample_quality
from holdover.tasks.diffuse.sampling import Drawing, classes_in_turn, in_own_units
from holdover.tasks.vision.setup import augmentation_for, image_task

_log = logging.getLogger(__name__)
_NEARLY_NOISE = 0.02  # This is also the lowest level of the validation loss.
_LABEL_DROPOUT = 0.1
_SHOWN_IMAGES, _SHOWN_VECTORS = 40, 1000
_CONDITIONS_MEASURED = 2**22  # values
_FUNCTIONS: dict[str, Any] = {"flow": flow, "edm": edm}


def build(config: DiffuseConfig, context: Context) -> Setup:
    is_new, weights = not context.restoring, None
    if is_new and isinstance(config.model, Unet) and config.model.pretrained:
        weights = load_unet(config.model.pretrained)
        config = _fitted_to(weights, config)
    noise = _schedule(config.noise, context) if is_new else None
    data = prepare(config.data, context, conditional=config.diffusion.conditional)
    shape = tuple(data.preprocessing.shape)
    stored = _with_length(config, noise)
    config = stored.with_usual(shape)
    _check_data(config, data)
    examples = examples_of(config, context, data)
    first = _first_conditions(config, data, examples)
    # Weights that began in diffusers compute as they should only in their own variant of the UNet.
    source = context.source if is_new and isinstance(config.model, Unet) else None
    earlier = source.metadata() if source else context.stored or {}
    metadata = {k: v for k, v in earlier.items() if k == "variant"}
    metadata |= {"variant": weights.network.variant._asdict()} if weights else {}
    metadata |= {"condition": list(first.shape[1:])} if first.ndim > 1 else {}
    model = make_model(config, context.objects, metadata | {"classes": data.classes}, noise)
    drawing = Drawing.of(model, shape, config.sample, context.objects)
    loss = _loss(config, context, model, examples)
    init = partial(_first_variables, _compiled_init(model, shape), weights, _buffers(data, first))
    if is_new:
        _check_model(drawing, init, is_own=isinstance(config.model, Part), hides=loss.label_dropout)

    def show(variables: Variables) -> Results:
        told = first if model.condition_shape else classes_in_turn(model)
        count = _SHOWN_VECTORS if len(shape) == 1 else _SHOWN_IMAGES
        drawn = (in_own_units(x, variables) for x in drawing.batches(variables, count, told, 0))
        if len(shape) == 1:
            return {"samples": scatter(np.concatenate(list(drawn)), variables)}
        return {"samples": grid(drawn, count, columns_for(count, model.num_classes))}

    setup = image_task(
        stored,
        context,
        data,
        model=model,
        init=init,
        loss=loss,
        score=partial(scores_of, config, drawing, examples, data.train),
        show=show,
        held_back=lambda source: ("noise", "points"),  # They follow from this run's own choices.
        metadata=metadata,
    )
    if len(shape) == 3:
        return setup
    vectors = setup.description.replace(f"{shape[0]} images", f"vectors of size {shape[0]}")
    return replace(setup, description=vectors)


def scores_of(
    config: DiffuseConfig,
    drawing: Drawing,
    examples: Examples,
    train: Split,
    variables: Variables,
    split: Split,
) -> Results:
    count, seed, wanted = config.eval.samples, config.seed, bool(config.metrics)
    quality = sample_quality(drawing, variables, examples, train, split, count, seed)
    return quality | validation_scores(
        drawing.model, variables, split, examples, predictions=wanted
    )


def examples_of(config: DiffuseConfig, context: Context, data: ImageData) -> Examples:
    own = config.diffusion.condition
    return Examples(
        data.preprocessing.peak, context.part(own, "diffusion.condition") if own else None
    )


def table_of(noise: NoiseSchedule) -> Table:
    """The section that describes a pretrained model's schedule."""
    keys = {"name": noise.kind, "steps": noise.steps, "betas": None}
    keys |= {"zero_terminal_snr": noise.zero_terminal_snr}
    if noise.kind == "cosine":
        return Table.model_validate(keys)
    ranged = keys | {"beta_start": noise.beta_start, "beta_end": noise.beta_end}
    return RangedTable.model_validate(ranged)


def _fitted_to(weights: PretrainedUNet, config: DiffuseConfig) -> DiffuseConfig:
    """Pretrained weights bring their shape, and their process unless another one is asked for."""
    shape = {key: getattr(weights.network, key) for key in ("widths", "blocks", "attention")}
    for key, value in shape.items():
        if f"model.{key}" in config.typed and getattr(config.model, key) != value:
            raise UserError(f"model.{key}: the pretrained weights need {value}; leave it out")
    *size, channels = weights.shape
    if config.data.channels not in (None, channels):
        raise UserError(f"data.channels: the pretrained weights take {channels}; leave it null")
    data = config.data.model_copy(update={"size": config.data.size or size, "channels": channels})
    update = {"model": config.model.model_copy(update=shape), "data": data}
    if isinstance(config.noise, Part) or any(key.split(".")[0] == "noise" for key in config.typed):
        return config.model_copy(update=update)
    if getattr(config.noise, "name", None) != weights.noise.kind:
        _log.warning(
            f"noise: the pretrained model's {weights.noise.kind} takes the place of the "
            "experiment's; to fine-tune to another process, add noise=..."
        )
    prediction = config.diffusion.prediction or weights.prediction
    update["diffusion"] = config.diffusion.model_copy(update={"prediction": prediction})
    return config.model_copy(update=update | {"noise": table_of(weights.noise)})


def _schedule(section: Any, context: Context) -> NoiseSchedule:
    if isinstance(section, Part):
        function = context.part(section, "noise")
        if not callable(function):
            raise UserError("noise: expected a function from t to (alpha, sigma)")
        try:
            hash(function)
        except TypeError:  # Compiled code is found by the model's hash, which a dataclass lacks.
            function = partial(function)
        return NoiseSchedule(function)
    chosen = {key: value for key, value in section.settings().items() if value is not None}
    if section.name in _FUNCTIONS:
        return NoiseSchedule(bind(_FUNCTIONS[section.name], **chosen))
    if section.betas:
        chosen["betas"] = tuple(read_numbers(section.betas, "noise.betas"))
    return NoiseSchedule(section.name, **chosen)


def _with_length(config: DiffuseConfig, noise: NoiseSchedule | None) -> DiffuseConfig:
    """A run stores the length of its table, so that it opens without a file of betas."""
    if noise is None or not isinstance(table := config.noise, Table):
        return config
    steps, zero = len(noise.tables()["betas"]), table.zero_terminal_snr
    if table.steps not in (None, steps):
        raise UserError(f"noise.steps: {table.betas} has {steps} betas; leave it null")
    if table.betas:
        table = Table(name="own", steps=steps, zero_terminal_snr=zero, betas=table.betas)
    return config.model_copy(update={"noise": table.model_copy(update={"steps": steps})})


def _check_data(config: DiffuseConfig, data: ImageData) -> None:
    is_vectors, name = data.preprocessing.peak is None, getattr(config.model, "name", None)
    if is_vectors and name in ("unet", "dit"):
        raise UserError(f"model={name} takes images, and the data is vectors; choose model=mlp")
    is_paired = config.diffusion.has_conditions and data.train.labels.ndim == 4
    if (is_vectors or is_paired) and any(value for _, value in config.augment):
        what = "vectors" if is_vectors else "an image and not the one that it is paired with"
        raise UserError(f"augment: it would change {what}; leave its keys off")
    if is_paired and config.data.fit != "stretch":
        raise UserError("data.fit: it would move an image and not the one that it is paired with")


def _first_conditions(config: DiffuseConfig, data: ImageData, examples: Examples) -> np.ndarray:
    """Those of training samples from all over the set, which give the scale and the picture's."""
    train = data.train
    count = max(_CONDITIONS_MEASURED // (train.take([0]).size + train.labels[0].size), 2)
    rows = np.random.RandomState(0).permutation(len(train))[:count]
    if not config.diffusion.has_conditions:
        return np.zeros(1, np.int32)
    with blame("diffusion.condition"):
        found = np.asarray(examples(train.take(rows), train.labels[rows])[1])
    is_sound = found.ndim in (2, 4) and len(found) == len(rows) and np.isfinite(found).all()
    if examples.condition and not is_sound:
        raise UserError(
            "diffusion.condition: must return finite numbers of (batch, size) or "
            f"(batch, height, width, channels), not {found.shape} for a batch of {len(rows)}"
        )
    return found


def _buffers(data: Any, conditions: np.ndarray) -> Variables:
    buffers: Variables = {}
    if len(data.preprocessing.shape) == 1:
        buffers["points"] = vars(data.preprocessing)
    if conditions.ndim > 1:
        values = conditions.reshape(-1, conditions.shape[-1]).astype(float)
        std = values.std(0)
        buffers["conditions"] = {"mean": values.mean(0), "std": np.where(std > 0, std, 1)}
    return buffers


def _loss(
    config: DiffuseConfig, context: Context, model: Denoising, examples: Examples
) -> DenoisingLoss:
    settings = config.diffusion

    def part(key: str, choice: Any, built_in: Mapping[Any, Any]) -> Any:
        return context.part(choice, key) if isinstance(choice, Part) else built_in[choice]

    return DenoisingLoss(
        model,
        examples,
        augmentation_for(config, context),
        part("diffusion.times", settings.times, TIMES),
        part("loss", config.loss, {None: squared_error}),
        _LABEL_DROPOUT if settings.label_dropout is None else settings.label_dropout,
        settings.min_snr,
        part("diffusion.weight", settings.weight, {None: None}),
    )


def _first_variables(
    init: Any, weights: PretrainedUNet | None, buffers: Variables, seed: int
) -> Variables:
    variables = init(np.uint32(seed))
    variables["batch_stats"] |= jax.tree.map(jnp.float32, buffers)
    return variables | ({"params": graft_unet(weights, variables["params"])} if weights else {})


def _check_model(
    drawing: Drawing, init: Callable[[int], Variables], *, is_own: bool, hides: float
) -> None:
    """Finds a process, a prediction, a network and a sampler that do not go together."""
    model, process = drawing.model, Process.of(drawing.model.noise.tables())
    process.check(model.prediction)
    if (
        signal := process.alpha[-1] ** 2 / (process.alpha[-1] ** 2 + process.sigma[-1] ** 2)
    ) > _NEARLY_NOISE:
        _log.warning(
            f"noise: at its end the signal's share of the variance is still {signal:.2g}, and "
            "sampling starts from pure noise; add more noise, as by higher betas or more steps"
        )
    with blame("model"):
        shapes, (noisy, t) = jax.eval_shape(lambda: init(0)), _blank(model, drawing.shape, 2)
        found = jax.tree.map(jnp.shape, jax.eval_shape(model.apply, shapes, noisy, t))
    if found != noisy.shape:
        raise UserError(f"model: must keep the samples' shape {noisy.shape}, not give {found}")
    if is_own and model.num_classes:
        _check_labels(model, init(0), drawing.shape, is_dropped=hides > 0)
    drawing.check(shapes, process)


def _check_labels(
    model: Denoising, variables: Variables, shape: tuple[int, ...], *, is_dropped: bool
) -> None:
    """Refuses a table that lacks a label's row. JAX then gives NaN, or repeats the last row."""
    rows, rng = model.num_classes + is_dropped, np.random.default_rng(0)
    # A last layer that starts at zero would hide the label.
    params = jax.tree.map(
        lambda x: np.asarray(x + rng.normal(0, 0.01, x.shape), x.dtype), variables.get("params", {})
    )
    noisy, t = rng.normal(size=(1, *shape)).astype("f4"), _blank(model, shape, 1)[1]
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


def _blank(model: Denoising, shape: tuple[int, ...], count: int) -> tuple[Any, Any]:
    """Noisy samples and their times, which are timesteps for a table."""
    t = jnp.zeros(count, float if callable(model.noise.kind) else int)
    return jnp.zeros((count, *shape)), t


@code_cache
def _compiled_init(model: Denoising, shape: tuple[int, ...]) -> Any:
    return jit_for_one_use(lambda seed: model.init(key_for(seed, "init"), *_blank(model, shape, 1)))
