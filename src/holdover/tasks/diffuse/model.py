"""A network with all that makes it a diffusion model: its process, prediction and conditions."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from holdover.config.objects import Objects
from holdover.config.parts import Part
from holdover.core.modules import call
from holdover.core.task import Variables
from holdover.diffusion import NoiseSchedule, Process, flow
from holdover.diffusion.process import Preconditioned, Prediction, Samples
from holdover.errors import blame
from holdover.models.denoisers import MLP, DiT
from holdover.models.unet import UNet, Variant
from holdover.tasks.diffuse.config import Generator, Table
from holdover.tasks.networks import network_for

_NETWORKS: dict[str, Any] = {"unet": UNet, "dit": DiT, "mlp": MLP}


class Denoising(nn.Module):
    """Takes pixels from -1 to 1, or standardised vectors.

    Its variables are the network's, the schedule's in `noise`, and the `mean` and `std` of
    `conditions` that are no classes.
    """

    network: nn.Module
    noise: NoiseSchedule
    prediction: Prediction
    num_classes: int  # It is 0 unless the condition is a class.
    condition_shape: tuple[int, ...] | None = None  # that of a vector or an image

    def setup(self) -> None:
        nn.share_scope(self, self.network)
        if self.condition_shape:
            ones = np.ones(self.condition_shape[-1], np.float32)
            first = {"mean": 0 * ones, "std": ones}
            self._scale: Any = self.variable("batch_stats", "conditions", dict, first)

    def __call__(
        self,
        noisy: Samples,
        t: Array,
        condition: Array | None = None,
        train: bool = False,
        **extras: Any,
    ) -> Samples:
        process, network = self.noise.process, partial(self.network.__call__, **extras)
        level = process.at(t)
        with blame(f"model: a loss or a sampler passes it {', '.join(extras)}"):
            inspect.signature(self.network.__call__).bind_partial(**extras)
        if hasattr(self.prediction, "inputs"):
            noisy, t = self.prediction.inputs(noisy, level)
        elif not process.is_discrete:  # Noise that grows without bound would swamp any network.
            noisy, t = noisy / jnp.maximum(jnp.hypot(*level.against(noisy)), 1), level.t
        if not self.has_conditions:
            return call(network, noisy, t, train=train)
        told = jnp.asarray(self.hidden(len(t)) if condition is None else condition)
        return call(network, noisy, t, self._for_network(told), train=train)

    def guided(
        self, noisy: Samples, t: Array, condition: Array, weight: Array, **extras: Any
    ) -> Samples:
        """Classifier-free guidance (Ho and Salimans 2022). Weight 1 is the conditional model."""
        unconditional = self(noisy, t, **extras)
        return unconditional + weight * (self(noisy, t, condition, **extras) - unconditional)

    @property
    def has_conditions(self) -> bool:
        return bool(self.num_classes or self.condition_shape)

    @nn.nowrap
    def hidden(self, count: int) -> np.ndarray:
        """Conditions that say nothing: the class `num_classes`, or else NaN."""
        if self.condition_shape:
            return np.full((count, *self.condition_shape), np.nan, np.float32)
        return np.full(count, self.num_classes, np.int32)

    def _for_network(self, condition: Array) -> Array:
        """A last feature of 1 tells a real vector or image from the zeros of a hidden one."""
        if self.num_classes:
            return condition
        mean, std = (self._scale.value[name] for name in ("mean", "std"))
        shape = (1,) * (condition.ndim - 1) + (-1,)
        standard = (condition - mean.reshape(shape)) / std.reshape(shape)
        is_told = ~jnp.isnan(condition[..., :1])
        return jnp.concatenate([jnp.where(is_told, standard, 0), is_told.astype("f4")], -1)


def make_model(
    config: Generator,
    objects: Objects,
    metadata: Mapping[str, Any],
    noise: NoiseSchedule | None = None,
) -> Denoising:
    """From a resolved config. Without `noise`, a checkpoint must fill the schedule's buffers."""
    settings, shape = config.diffusion, metadata.get("condition")
    classes = len(metadata["classes"]) if settings.conditional and not shape else 0

    def built_in() -> nn.Module:
        fields = config.model.settings(without=("pretrained",))
        fields |= {"variant": Variant(**metadata["variant"])} if "variant" in metadata else {}
        return _NETWORKS[config.model.name](classes, **fields)  # type: ignore[attr-defined]

    if noise is None:
        section: Any = config.noise
        is_table = isinstance(section, Table)
        noise = NoiseSchedule(steps=section.steps) if is_table else NoiseSchedule(flow)
    prediction: Any = settings.prediction
    if isinstance(prediction, Part):
        prediction = prediction.instantiate("diffusion.prediction", objects)
    elif settings.sigma_data:
        prediction = Preconditioned(settings.sigma_data)
    network = network_for(config, objects, built_in, classes)
    return Denoising(network, noise, prediction, classes, shape and tuple(shape))


def process_of(variables: Variables) -> Process:
    return Process.of(variables["batch_stats"]["noise"])


def in_network_units(stored: Any, peak: int | None) -> Any:
    """Pixels from -1 to 1. Vectors have no peak, and are stored as the network takes them."""
    return stored if peak is None else 2 * (stored.astype(np.float32) / peak) - 1
