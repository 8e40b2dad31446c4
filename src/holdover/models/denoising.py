"""Wraps any denoising network with the noise schedule that it was trained with."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from holdover.core.modules import call
from holdover.diffusion import NoiseSchedule
from holdover.diffusion.predictions import Prediction
from holdover.models.classifier import Images


class Denoising(nn.Module):
    """Takes pixels from -1 to 1. Its variables are the network's, and the schedule's in `noise`."""

    network: nn.Module
    noise: NoiseSchedule
    prediction: Prediction
    num_classes: int  # It is 0 without conditioning. As a label, it stands for "any class".

    def setup(self) -> None:
        nn.share_scope(self, self.network)

    def __call__(
        self,
        noisy: Images,
        t: Int[Array, " batch"],
        labels: Int[Array, " batch"] | None = None,
        train: bool = False,
    ) -> Images:
        if self.is_initializing():
            self.noise(noisy, noisy, t)
        if not self.num_classes:
            return call(self.network, noisy, t, train=train)
        labels = jnp.full(len(t), self.num_classes) if labels is None else labels
        return call(self.network, noisy, t, labels, train=train)

    def guided(self, noisy: Images, t: Array, labels: Array, weight: Array) -> Images:
        """Classifier-free guidance (Ho and Salimans 2022). Weight 1 is the conditional model."""
        unconditional = self(noisy, t)
        return unconditional + weight * (self(noisy, t, labels) - unconditional)


def levels_of(variables: dict[str, Any]) -> Array:
    """The stored `alphas_cumprod`: the fraction of signal variance at each timestep."""
    return variables["batch_stats"]["noise"]["alphas_cumprod"]
