"""From an image task's config to its data, its network and its Setup."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from holdover.config.objects import Objects
from holdover.config.parts import Part
from holdover.core.compiling import code_cache, jit_for_one_use
from holdover.core.modules import fields_of, wanted_by
from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.data.files import digest_of
from holdover.errors import UserError, blame, suggest
from holdover.models import ConvNet, ConvNeXt, LeNet, Pretrained, ResNet, ViT, graft
from holdover.models.classifier import Classifier, Normalized
from holdover.models.pretrained import load_pretrained
from holdover.models.small import StripCRNN, StripGRU
from holdover.runs.folder import RunFolder
from holdover.tasks import Context, Setup, key_for
from holdover.tasks.gradient_step import Loss
from holdover.tasks.networks import network_for
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.config import BackboneConfig, Tunable
from holdover.tasks.vision.feed import Batch, pixel_statistics
from holdover.tasks.vision.forward import outputs_of
from holdover.tasks.vision.history import with_pretrained
from holdover.tasks.vision.setup import augmentation_for, image_task

NETWORKS: dict[str, Any] = {"lenet": LeNet, "convnet": ConvNet, "gru": StripGRU, "crnn": StripCRNN}
NETWORKS |= {"resnet": ResNet, "convnext": ConvNeXt, "vit": ViT}


class Pipeline:
    """Reads and splits a run's images, and gives the network and the Setup that train on them.

    No image is held out that the first weights, or a teacher, have seen.

    Args:
        config: The run's config.
        context: As `TaskSpec.build` got it.
        labelled: If false, the images need no labels.

    Attributes:
        config: The config, with the model's open keys filled in.
        data: Has `classes`, and the Splits `train`, `val` and `test`. The last two may be None.
    """

    def __init__(self, config: BackboneConfig, context: Context, *, labelled: bool = True) -> None:
        self.config: Any = config
        self._context, self._weights = with_pretrained(context, config.model), None
        if isinstance(section := config.model, Tunable):
            if section.pretrained is not None and not context.restoring:
                self._weights = load_pretrained(section.pretrained)
            self._fill_in(_trained_shape(section, self._weights, context.source))
        self.data = config.data.prepare(self._context, labelled=labelled, allowed=self._settle_size)
        if self._weights:
            self._weights = self._weights.for_channels(self.data.preprocessing.channels)

    def augmentation(self, *, mixes: bool = False) -> Augmentation:
        """The `augment` section, as a function of (images, key).

        Args:
            mixes: Whether the loss calls its method `mixed`. If not, `augment.mixup` is refused.
        """
        return augmentation_for(self.config, self._context, mixes=mixes)

    def network(
        self,
        outputs: int,
        *,
        wrapper: type[Normalized] = Normalized,
        networks: Mapping[str, Any] = NETWORKS,
        per_pixel: bool = False,
    ) -> Normalized:
        """The `model` section, as a Flax module that takes pixels from 0 to 1.

        Args:
            outputs: How many numbers it gives for an image.
            wrapper: Goes round the network. A subclass of Normalized may add layers of its own.
            networks: The class of each `model.name`.
            per_pixel: Whether it gives that many numbers for each pixel.
        """
        config, shape = self.config, self.data.preprocessing.shape
        model = make_model(config, self._context.objects, outputs, networks, wrapper=wrapper)
        images = jax.ShapeDtypeStruct((config.batch_size, *shape), "f4")
        with blame("model"):
            variables = jax.eval_shape(_compiled_init(model, shape), np.uint32(0))
            found = jax.tree.map(jnp.shape, jax.eval_shape(model.apply, variables, images))
        axes = ("batch", "height", "width") if per_pixel else ("batch",)
        if found != (wanted := (*images.shape[: len(axes)], outputs)):
            raise UserError(
                f"model: must give ({', '.join(axes)}, outputs) = {wanted}, not {found}"
            )
        return model

    def batches(self, split: Split) -> Iterator[Batch]:
        """A split's samples in order, without their columns. The last batch may be smaller.

        Args:
            split: One of the splits of `data`.
        """
        peak, size = np.float32(self.data.preprocessing.peak), self.config.batch_size
        for rows in (slice(start, start + size) for start in range(0, len(split), size)):
            yield Batch(split.take(rows) / peak, split.labels[rows], split.index[rows], {})

    def outputs(self, model: Normalized, variables: Variables, split: Split) -> np.ndarray:
        """The model's output for every image of a split, in order and without augmentation.

        Args:
            model: As `network` gave it.
            variables: As `score` got them.
            split: One of the splits of `data`.
        """
        peak = self.data.preprocessing.peak
        return outputs_of(model, variables, split, peak, self.config.batch_size)

    def setup(
        self,
        model: Normalized,
        loss: Loss,
        score: Callable[[Variables, Split], Results],
        *,
        columns: bool = False,
        buffers: Variables | None = None,
        **about: Any,
    ) -> Setup:
        """What `TaskSpec.build` returns.

        Args:
            model: As `network` gave it.
            loss: That of `gradient_task`, whose batch is a Batch.
            score: From (variables, a held-out Split) to its figures, which are logged as val_NAME
                or test_NAME. Any Predictions for the user's metrics stand under "".
            columns: Whether the batches bring the other columns of the table of labels.
            buffers: The first values of the wrapper's own buffers, by layer.
            about: `output_noun` for the first line of output, and `metadata` for spec.json.
        """
        init, buffers = _compiled_init(model, self.data.preprocessing.shape), buffers or {}
        layers = tuple(jax.eval_shape(init, np.uint32(0)).get("params", ()))
        tuning = self._tuning(model.network, layers)
        table = self.data.columns() if columns else {}
        if table:  # A resume must notice that a sample's weight has changed.
            about["metadata"] = about.get("metadata", {}) | {"columns": digest_of(table.values())}
        return image_task(
            self.config,
            self._context,
            self.data,
            model=model,
            init=lambda seed: self._first_variables(init(np.uint32(seed)), buffers),
            batch=lambda feed, step, part: feed.samples(step, table, part),
            loss=_OnUnitPixels(loss, self.data.preprocessing.peak),
            score=score,
            held_back=partial(self._held_back, with_head=tuple(buffers)),
            **tuning,
            **about,
        )

    def _fill_in(self, values: Mapping[str, Any]) -> None:
        """Gives these values to those of the model's keys that are null."""
        section = self.config.model
        unset = {key: values[key] for key, value in section if value is None and key in values}
        self.config = self.config.model_copy(update={"model": section.model_copy(update=unset)})

    def _settle_size(self, height: int, width: int) -> tuple[int, int]:
        """The nearest size that the model takes. Its last open keys follow from the size."""
        if not isinstance(section := self.config.model, Tunable):
            return height, width
        self._fill_in(section.from_scratch(height, width))
        network = NETWORKS[section.name](0, **self.config.model.shape())
        return network.allowed_side(height), network.allowed_side(width)

    def _tuning(self, network: Any, layers: tuple[str, ...]) -> dict[str, Any]:
        """Which top-level layers learn, and the factor on the rate of those that learn slower."""
        if not isinstance(self.config.model, Tunable):
            return {}
        frozen = network.parts[: frozen_parts(network, self.config.model.freeze)]
        safe = self.config.safe_backbone_lr
        if safe and frozen != network.parts and self.config.model.backbone_lr is None:
            if isinstance(self.config.optimizer, Part):
                raise UserError(
                    "model.backbone_lr: give the trained layers' rate, since only you know what "
                    f"suits your optimiser; Adam needs {safe:g} or less, or it undoes them"
                )
            self._fill_in({"backbone_lr": safe})
        section, base_lr = self.config.model, self.config.schedule.base_lr
        if frozen and not (section.pretrained or self.config.init_from):
            raise UserError(
                "model.freeze would keep a random backbone; set model.pretrained or init_from"
            )
        learning = tuple(layer for layer in layers if network.part_of(layer) not in frozen)
        by_part = _rates_by_part(section, network.parts[len(frozen) :], safe or base_lr)
        rates = {layer: by_part.get(network.part_of(layer), base_lr) for layer in learning}
        return {
            "trainable": learning if frozen else None,
            "rates": {layer: rate / base_lr for layer, rate in rates.items() if rate != base_lr},
        }

    def _first_variables(self, variables: Variables, buffers: Variables) -> Variables:
        given = {"normalizer": self._input_statistics} | buffers
        own = {name: variables["batch_stats"].pop(name) | values for name, values in given.items()}
        if self._weights:
            variables = graft(self._weights, variables)
        statistics = variables.get("batch_stats", {}) | jax.tree.map(jnp.float32, own)
        return variables | {"batch_stats": statistics}

    @cached_property
    def _input_statistics(self) -> Results:
        if self.config.data.normalize is False:
            return {}
        if weights := self._weights:
            return {"mean": np.array(weights.mean), "var": np.square(weights.std)}
        return pixel_statistics(self.data.train, self.data.preprocessing.peak)

    def _held_back(self, source: RunFolder, with_head: tuple[str, ...]) -> tuple[str, ...]:
        """A head for other classes is of no use, even if there are as many of them."""
        is_new = list(self.data.classes) != source.metadata().get("classes")
        is_unnormalized = self.config.data.normalize is False
        return ("head", *with_head) * is_new + ("normalizer",) * is_unnormalized


@dataclass(frozen=True)
class _OnUnitPixels:
    """Stored pixels are a quarter of the size, so they become floats only on the device."""

    loss: Loss
    peak: int

    def __call__(self, variables: Variables, batch: Batch, key: PRNGKeyArray, step: Any = 0) -> Any:
        batch = batch._replace(images=batch.images.astype(jnp.float32) / self.peak)
        return self.loss(variables, batch, key, **wanted_by(self.loss, {"step": step}))


def make_model(
    config: Any,
    objects: Objects,
    outputs: int,
    networks: Mapping[str, Any] = NETWORKS,
    *,
    wrapper: type[Normalized] = Normalized,
) -> Normalized:
    """From a resolved config, such as a run has stored."""

    def built_in() -> nn.Module:
        section = config.model
        network = networks[section.name](outputs, **section.shape())
        if "frozen" in fields_of(network):  # Frozen layers keep their batch statistics too.
            return network.clone(frozen=frozen_parts(network, section.freeze))
        return network

    return wrapper(network_for(config, objects, built_in, outputs))


def frozen_parts(network: Classifier, freeze: bool | str) -> int:
    """How many of the network's parts, from the image up, do not learn."""
    if isinstance(freeze, bool):
        return len(network.parts) * freeze
    if freeze not in network.parts:
        raise UserError(
            "model.freeze: must be true, false or the last part to freeze "
            f"({', '.join(network.parts)}), not {freeze!r}"
        )
    return network.parts.index(freeze) + 1


def _rates_by_part(section: Tunable, parts: tuple[str, ...], usual: float) -> dict[str, float]:
    """The rate of each part that learns. The last norm decays with the head, as in BEiT."""
    given = section.backbone_lr
    by_name = given if isinstance(given, dict) else dict.fromkeys(parts, given or usual)
    for key in "backbone_lr", "layer_decay":
        if getattr(section, key) and not parts:
            raise UserError(f"model.{key} has no effect on a frozen backbone; make it null")
    for name in by_name.keys() - set(parts):
        raise UserError(f"model.backbone_lr: no part that learns is {name}; {suggest(name, parts)}")
    top = len(parts) - ("norm" in parts)
    return {
        part: by_name.get(part, usual) * (section.layer_decay or 1) ** (top - i)
        for i, part in enumerate(parts)
    }


def _trained_shape(
    section: Tunable, weights: Pretrained | None, source: RunFolder | None
) -> dict[str, Any]:
    """The fields of the network whose weights the run starts from, if it is of the same kind."""
    if weights:
        if weights.name != section.name:
            raise UserError(
                f"model.pretrained={section.pretrained}: these are the weights of another "
                f"network; set model={weights.name}"
            )
        return fields_of(weights.model)
    stored = source.config().get("model") if source else None
    if not isinstance(stored, dict) or stored.get("name") != section.name:
        return {}
    with blame("init_from: its model"):
        return section.model_validate(stored).shape()


@code_cache
def _compiled_init(model: Normalized, shape: tuple[int, ...]) -> Any:
    return jit_for_one_use(lambda seed: model.init(key_for(seed, "init"), jnp.zeros((1, *shape))))
