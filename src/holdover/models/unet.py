"""The UNet of Ho et al. 2020, with the layer sizes of diffusers' UNet2DModel."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from holdover.core.modules import call
from holdover.diffusion import NoiseSchedule
from holdover.diffusion.predictions import Prediction
from holdover.layers import Conv, dense
from holdover.models.classifier import Images

GROUPS = 8
HEAD_WIDTH = 32


class UNet(nn.Module):
    """Maps noisy images of any size, their timesteps and perhaps their labels to images.

    Args:
        num_classes: 0 for no conditioning. The label `num_classes` itself stands for "any class".
        widths: The channels of each level. Every level after the first halves the sides.
        blocks: The residual blocks of each level on the way down. The way up has one more.
        attention: The levels, from 0, whose blocks end in self-attention. The middle always does.
    """

    num_classes: int
    widths: tuple[int, ...]
    blocks: int = 1
    attention: tuple[int, ...] = ()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, images: Images, t: Int[Array, " batch"], labels: Int[Array, " batch"] | None = None
    ) -> Images:
        context = nn.silu(self._embed(t, labels)).astype(self.dtype)

        def block(x: Images, level: int, name: str) -> Images:
            x = Residual(self.widths[level], name=name)(x, context)
            return Attention(name=f"{name}_attention")(x) if level in self.attention else x

        x = _conv(self.widths[0], "stem", images.astype(self.dtype))
        skips, last = [x], len(self.widths) - 1
        for level, width in enumerate(self.widths):
            for index in range(self.blocks):
                skips.append(x := block(x, level, f"down{level}_{index}"))
            if level < last:
                skips.append(x := _conv(width, f"down{level}_halve", x, strides=2))
        x = Residual(self.widths[last], name="middle0")(x, context)
        x = Residual(self.widths[last], name="middle1")(Attention(name="attention")(x), context)
        for level, width in reversed(list(enumerate(self.widths))):
            for index in range(self.blocks + 1):
                x = block(jnp.concatenate([x, skips.pop()], -1), level, f"up{level}_{index}")
            if level > 0:
                x = _conv(width, f"up{level}_double", _doubled(x, like=skips[-1]))
        x = nn.silu(GroupNorm(name="norm")(x))
        return _conv(images.shape[-1], "head", x, zero=True).astype(jnp.float32)

    def _embed(self, t: Array, labels: Array | None) -> Array:
        width = 4 * self.widths[0]
        x = nn.Dense(width, name="time0")(sinusoids(t, self.widths[0]))
        x = nn.Dense(width, name="time1")(nn.silu(x))
        if not self.num_classes:
            return x
        labels = jnp.full(len(t), self.num_classes) if labels is None else labels
        init = nn.initializers.normal(1.0)
        return x + nn.Embed(self.num_classes + 1, width, embedding_init=init, name="label")(labels)


class Residual(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Images, context: Float[Array, "batch features"]) -> Images:
        y = _conv(self.width, "conv1", nn.silu(GroupNorm(name="norm1")(x)))
        y += nn.Dense(self.width, dtype=x.dtype, name="context")(context)[:, None, None]
        y = _conv(self.width, "conv2", nn.silu(GroupNorm(name="norm2")(y)), zero=True)
        if x.shape[-1] != self.width:
            x = dense(self.width, x.dtype, name="shortcut")(x).astype(x.dtype)
        return x + y


class Attention(nn.Module):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        batch, width = len(x), x.shape[-1]
        heads = width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1
        attend = nn.MultiHeadDotProductAttention(
            heads, dtype=x.dtype, out_kernel_init=nn.initializers.zeros, name="heads"
        )
        return x + attend(GroupNorm(name="norm")(x).reshape(batch, -1, width)).reshape(x.shape)


class GroupNorm(nn.Module):
    """Group norm (Wu and He 2018). It sums over pixels first, which XLA vectorises on the CPU."""

    @nn.compact
    def __call__(self, x: Images) -> Images:
        batch, width = len(x), x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (width,))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        size = width // math.gcd(width, GROUPS)

        def group_mean(values: Array) -> Array:
            groups = values.mean(1).reshape(batch, 1, -1, size).mean(-1)
            return jnp.repeat(groups, size, axis=-1)

        pixels = x.reshape(batch, -1, width).astype(jnp.float32)
        pixels -= group_mean(pixels)
        gain = scale[None, None] * lax.rsqrt(group_mean(jnp.square(pixels)) + 1e-5)
        return (pixels * gain + bias[None, None]).reshape(x.shape).astype(x.dtype)


def sinusoids(t: Int[Array, " batch"], width: int) -> Float[Array, "batch width"]:
    """The sinusoidal position embedding of Vaswani et al. 2017."""
    angles = t[:, None] * 1e4 ** -jnp.linspace(0, 1, width // 2, endpoint=False)[None]
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)


def _conv(width: int, name: str, x: Images, *, strides: int = 1, zero: bool = False) -> Images:
    """With `zero`, the kernel starts at zero, and so does the output of its branch."""
    init = nn.initializers.zeros if zero else nn.initializers.lecun_normal()
    return Conv(width, (3, 3), strides, 1, kernel_init=init, dtype=x.dtype, name=name)(x)


def _doubled(x: Images, like: Images) -> Images:
    """Upsamples by repeating pixels. Downsampling rounded odd sides up, so they are cropped."""
    return x.repeat(2, axis=1).repeat(2, axis=2)[:, : like.shape[1], : like.shape[2]]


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
