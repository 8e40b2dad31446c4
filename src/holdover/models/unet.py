"""The UNet of Ho et al. 2020, with the layers of diffusers' UNet2DModel.

Whatever is repeated over the pixels, such as a bias, is float32. Its gradient is a sum over them,
which a CPU computes many times slower in bfloat16.
"""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array

from holdover.layers import Conv, dense
from holdover.models.classifier import Images
from holdover.models.denoisers import Context, beside, context_of, sinusoids, timesteps


class Variant(NamedTuple):
    """The details in which published UNets differ, and which their tensors do not show."""

    groups: int = 8
    epsilon: float = 1e-5
    head_width: int | None = 32  # None is one head.
    cosines_first: bool = True
    frequency_shift: float = 0
    halving_padding: int = 1  # above and on the left; below and on the right it is always 1


class UNet(nn.Module):
    """Maps noisy images of any size, their times and perhaps a condition for each to images.

    Args:
        num_classes: 0 unless the condition is a class.
        widths: The channels of each level. Every level after the first halves the sides.
        blocks: The residual blocks of each level on the way down. The way up has one more.
        attention: The levels, from 0, whose blocks end in self-attention. The middle always does.
    """

    num_classes: int
    widths: tuple[int, ...]
    blocks: int = 1
    attention: tuple[int, ...] = ()
    variant: Variant = Variant()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Images, t: Array, condition: Array | None = None) -> Images:
        variant, first = self.variant, self.widths[0]
        waves = sinusoids(timesteps(t), first, variant.frequency_shift)
        waves = waves if variant.cosines_first else jnp.roll(waves, first // 2, -1)
        context = context_of(waves, condition, self.num_classes, 4 * first).astype(self.dtype)

        def block(x: Images, level: int, name: str) -> Images:
            x = Residual(self.widths[level], variant, name=name)(x, context)
            return Attention(variant, name=f"{name}_attention")(x) if level in self.attention else x

        x = _conv(first, "stem", beside(images, condition).astype(self.dtype))
        skips, last = [x], len(self.widths) - 1
        for level, width in enumerate(self.widths):
            for index in range(self.blocks):
                skips.append(x := block(x, level, f"down{level}_{index}"))
            if level < last:
                padding = [(variant.halving_padding, 1)] * 2
                skips.append(x := _conv(width, f"down{level}_halve", x, strides=2, padding=padding))
        x = Residual(self.widths[last], variant, name="middle0")(x, context)
        x = Attention(variant, name="attention")(x)
        x = Residual(self.widths[last], variant, name="middle1")(x, context)
        for level, width in reversed(list(enumerate(self.widths))):
            for index in range(self.blocks + 1):
                x = block(jnp.concatenate([x, skips.pop()], -1), level, f"up{level}_{index}")
            if level > 0:
                x = _conv(width, f"up{level}_double", _doubled(x, like=skips[-1]))
        x = nn.silu(GroupNorm(variant, name="norm")(x))
        return _conv(images.shape[-1], "head", x, zero=True).astype(jnp.float32)


class Residual(nn.Module):
    width: int
    variant: Variant

    @nn.compact
    def __call__(self, x: Images, context: Context) -> Images:
        y = _conv(self.width, "conv1", nn.silu(GroupNorm(self.variant, name="norm1")(x)))
        shift = nn.Dense(self.width, dtype=x.dtype, name="context")(context)[:, None, None]
        y = (y.astype(jnp.float32) + shift.astype(jnp.float32)).astype(x.dtype)
        y = _conv(self.width, "conv2", nn.silu(GroupNorm(self.variant, name="norm2")(y)), zero=True)
        if x.shape[-1] != self.width:
            x = dense(self.width, x.dtype, name="shortcut")(x).astype(x.dtype)
        return x + y


class Attention(nn.Module):
    variant: Variant

    @nn.compact
    def __call__(self, x: Images) -> Images:
        batch, width, head_width = len(x), x.shape[-1], self.variant.head_width
        heads = width // head_width if head_width and width % head_width == 0 else 1
        attend = nn.MultiHeadDotProductAttention(
            heads,
            dtype=x.dtype,
            force_fp32_for_softmax=True,
            out_kernel_init=nn.initializers.zeros,
            name="heads",
        )
        pixels = GroupNorm(self.variant, name="norm")(x).reshape(batch, -1, width)
        return x + attend(pixels).reshape(x.shape).astype(x.dtype)


class GroupNorm(nn.Module):
    """Group norm (Wu and He 2018). It sums over pixels first, which XLA vectorises on the CPU."""

    variant: Variant = Variant()

    @nn.compact
    def __call__(self, x: Images) -> Images:
        batch, width = len(x), x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (width,))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        size = width // math.gcd(width, self.variant.groups)

        def group_mean(values: Array) -> Array:
            groups = values.mean(1).reshape(batch, 1, -1, size).mean(-1)
            # Fused into the loop over the pixels, the repeat would keep it from being vectorised.
            return lax.optimization_barrier(jnp.repeat(groups, size, axis=-1))

        pixels = x.reshape(batch, -1, width).astype(jnp.float32)
        pixels -= group_mean(pixels)
        gain = scale[None, None] * lax.rsqrt(group_mean(jnp.square(pixels)) + self.variant.epsilon)
        return (pixels * gain + bias[None, None]).reshape(x.shape).astype(x.dtype)


def _conv(
    width: int, name: str, x: Images, *, strides: int = 1, padding: Any = 1, zero: bool = False
) -> Images:
    """With `zero`, the kernel starts at zero, and so does the output of its branch."""
    init = nn.initializers.zeros if zero else nn.initializers.lecun_normal()
    options: dict[str, Any] = {"kernel_init": init, "promote_dtype": _all_but_the_bias}
    conv = Conv(width, (3, 3), strides, padding, dtype=x.dtype, name=name, **options)
    return conv(x).astype(x.dtype)


def _all_but_the_bias(x: Images, kernel: Array, bias: Array, dtype: DTypeLike) -> list[Array]:
    return [x, kernel.astype(dtype), bias]


def _doubled(x: Images, like: Images) -> Images:
    """Upsamples by repeating pixels. Downsampling rounded odd sides up, so they are cropped."""
    doubled = x.astype(jnp.float32).repeat(2, axis=1).repeat(2, axis=2)
    return doubled[:, : like.shape[1], : like.shape[2]].astype(x.dtype)
