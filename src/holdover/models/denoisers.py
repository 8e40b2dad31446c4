"""Denoisers without convolutions, and how every denoiser takes its times and conditions.

Each is called as `network(noisy, t, condition)`. A condition is a class number, a vector or an
image for each sample, and the class `num_classes` itself stands for "any class".
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from holdover.layers import dense
from holdover.models.classifier import Images

Context = Float[Array, "batch width"]

_TIMESTEPS = 1000  # A time from 0 to 1 is embedded as if it were one of so many timesteps.


def sinusoids(positions: Array, width: int, shift: float = 0) -> Context:
    """The position embedding of Vaswani et al. 2017, with the cosines first."""
    count = width // 2
    angles = positions[:, None] * 1e4 ** -(jnp.arange(count) / (count - shift))[None]
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)


def timesteps(t: Array) -> Array:
    return t * _TIMESTEPS if jnp.issubdtype(t.dtype, jnp.floating) else t


def context_of(waves: Context, condition: Array | None, num_classes: int, width: int) -> Context:
    """The times' sinusoids and any class or vector as one vector. Its layers are the caller's."""
    x = nn.Dense(width, name="time1")(nn.silu(nn.Dense(width, name="time0")(waves)))
    if num_classes:
        labels = jnp.full(len(x), num_classes) if condition is None else condition
        init = nn.initializers.normal(1.0)
        x += nn.Embed(num_classes + 1, width, embedding_init=init, name="label")(labels)
    elif condition is not None and condition.ndim == 2:
        x += nn.Dense(width, name="condition")(condition)
    return nn.silu(x)


def beside(images: Images, condition: Array | None) -> Images:
    """An image that is the condition joins the channels, at the size of the samples."""
    if condition is None or condition.ndim != 4:
        return images
    resized = jax.image.resize(condition, (*images.shape[:3], condition.shape[3]), "bilinear")
    return jnp.concatenate([images, resized], -1)


class MLP(nn.Module):
    """Residual blocks on samples of any shape, which it flattens."""

    num_classes: int
    width: int
    depth: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, noisy: Array, t: Array, condition: Array | None = None) -> Array:
        context = context_of(sinusoids(timesteps(t), 64), condition, self.num_classes, self.width)
        x = noisy.reshape(len(noisy), -1)
        if condition is not None and condition.ndim > 2:
            x = jnp.concatenate([x, condition.reshape(len(x), -1)], -1)
        x = dense(self.width, self.dtype, name="stem")(x)
        for index in range(self.depth):
            y = jnp.concatenate([nn.LayerNorm(name=f"norm{index}")(x), context], -1)
            y = nn.silu(dense(self.width, self.dtype, name=f"hidden{index}")(y))
            x += _from_zero(self.width, self.dtype, f"output{index}")(y)
        head = _from_zero(noisy[0].size, self.dtype, "head")(x).reshape(noisy.shape)
        # Every target mixes the clean sample with the noisy one, by factors that follow the time.
        scale, skip = (
            part.reshape(noisy.shape) for part in _modulations(context, 2, noisy[0].size)
        )
        return (1 + scale) * head + skip * noisy


class DiT(nn.Module):
    """A transformer on patches, with adaLN-Zero (Peebles and Xie 2023). It takes any size."""

    num_classes: int
    width: int
    depth: int
    heads: int
    patch: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Images, t: Array, condition: Array | None = None) -> Images:
        context = context_of(sinusoids(timesteps(t), 64), condition, self.num_classes, self.width)
        (batch, height, width, channels), side = images.shape, self.patch
        padding = (0, 0), (0, -height % side), (0, -width % side), (0, 0)
        x = jnp.pad(beside(images, condition), padding)
        rows, columns = x.shape[1] // side, x.shape[2] // side
        x = x.reshape(batch, rows, side, columns, side, -1).swapaxes(2, 3)
        x = dense(self.width, self.dtype, name="stem")(x.reshape(batch, rows * columns, -1))
        places = jnp.divmod(jnp.arange(rows * columns), columns)
        x += jnp.concatenate([sinusoids(place, self.width // 2) for place in places], -1)[None]
        for index in range(self.depth):
            x = _Block(self.heads, self.dtype, name=f"block{index}")(x, context)
        shift, scale = _modulations(context, 2, self.width)
        x = _from_zero(side**2 * channels, self.dtype, "head")(_normalized(x, shift, scale))
        x = x.reshape(batch, rows, columns, side, side, channels).swapaxes(2, 3)
        return x.reshape(batch, rows * side, columns * side, channels)[:, :height, :width]


class _Block(nn.Module):
    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "batch patches width"], context: Context) -> Array:
        width = x.shape[-1]
        shift1, scale1, gate1, shift2, scale2, gate2 = _modulations(context, 6, width)
        attend = nn.MultiHeadDotProductAttention(self.heads, dtype=self.dtype, name="attention")
        x += gate1 * attend(_normalized(x, shift1, scale1))
        y = nn.gelu(dense(4 * width, self.dtype, name="hidden")(_normalized(x, shift2, scale2)))
        return x + gate2 * dense(width, self.dtype, name="output")(y)


def _modulations(context: Context, count: int, width: int) -> list[Array]:
    """They start at zero, so that each block starts as the identity."""
    values = _from_zero(count * width, jnp.float32, "modulation")(context)
    return jnp.split(values[:, None], count, -1)


def _normalized(x: Array, shift: Array, scale: Array) -> Array:
    return nn.standardize(x, epsilon=1e-6) * (1 + scale) + shift


def _from_zero(width: int, dtype: DTypeLike, name: str) -> nn.Dense:
    return dense(width, dtype, kernel_init=nn.initializers.zeros, name=name)
