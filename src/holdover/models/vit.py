"""The vision transformer (Dosovitskiy et al. 2020, arXiv:2010.11929), laid out as in timm."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from holdover.errors import UserError
from holdover.layers import Conv, dense
from holdover.models.classifier import (
    Classifier,
    Features,
    Images,
    Mlp,
    layer_norm,
    residual,
    scaled,
    small_normal,
)

Tokens = Float[Array, "batch tokens width"]  # the class token, and then the patches row by row


class ViT(Classifier):
    """A transformer over an image's patches. Its features are those of the class token.

    Args:
        depth: The number of blocks. The defaults are those of ViT-Tiny.
        width: The size of a token.
        heads: The number of attention heads.
        patch: The side of a patch, in pixels.
        grid: Positions are learnt for this many patches a side, and resized to fit the image.
        antialias: Whether they are resized as in timm, or else as in the transformers library.
        layer_scale: Whether each branch has a learnt factor for each channel, as DINOv2's have.
        epsilon: That of the layer norms.
    """

    depth: int = 12
    width: int = 192
    heads: int = 3
    patch: int = 16
    grid: int = 14
    antialias: bool = True
    layer_scale: bool = False
    epsilon: float = 1e-6

    head_init = staticmethod(small_normal)

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise UserError(f"model.heads: {self.heads} does not divide model.width={self.width}")
        super().__post_init__()

    @property
    def parts(self) -> tuple[str, ...]:
        return ("stem", *(f"blocks_{i}" for i in range(self.depth)), "norm")

    @nn.nowrap
    def allowed_side(self, side: int) -> int:
        return max(int(side / self.patch + 0.5), 1) * self.patch

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        x = self._checked(images, smallest=self.patch)
        x = Stem(self.width, self.patch, self.grid, self.antialias, name="stem")(x)
        settings = self.heads, self.layer_scale, self.epsilon, self.dtype
        for i in range(self.depth):
            x = Block(*settings, is_last=i == self.depth - 1, name=f"blocks_{i}")(x)
        return layer_norm("norm", self.epsilon)(x[:, 0])


class Stem(nn.Module):
    width: int
    patch: int
    grid: int
    antialias: bool

    @nn.compact
    def __call__(self, images: Images) -> Tokens:
        window = self.patch, self.patch
        x = Conv(
            self.width, window, window, 0, kernel_init=small_normal, dtype=images.dtype, name="conv"
        )(images)
        batch, rows, columns, _ = x.shape
        token = self.param("cls_token", nn.initializers.zeros, (1, 1, self.width))
        positions = self.param("pos_embed", small_normal, (1, 1 + self.grid**2, self.width))
        learnt = positions[0, 1:].reshape(self.grid, self.grid, -1)
        weights = (bicubic(self.grid, side, self.antialias) for side in (rows, columns))
        x += jnp.einsum("ih,jw,hwc->ijc", *weights, learnt, precision="highest")[None]
        first = jnp.broadcast_to(token + positions[:, :1], (batch, 1, self.width))
        return jnp.concatenate([first, x.reshape(batch, rows * columns, self.width)], axis=1)


class Block(nn.Module):
    """The last block computes only the class token, because nothing reads its other tokens."""

    heads: int
    layer_scale: bool
    epsilon: float
    dtype: DTypeLike
    is_last: bool

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        def branch(name: str, y: Tokens) -> Tokens:
            return scaled(self, name, y, 1.0) if self.layer_scale else y

        norm = partial(layer_norm, epsilon=self.epsilon)
        wanted = 1 if self.is_last else x.shape[1]
        attended = Attention(self.heads, self.dtype, name="attn")(norm("norm1")(x), wanted)
        x = residual(x[:, :wanted], branch("ls1", attended))
        return residual(x, branch("ls2", Mlp(self.dtype, name="mlp")(norm("norm2")(x))))


class Attention(nn.Module):
    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Tokens, queries: int) -> Tokens:
        """The first `queries` tokens attend to all of them."""
        batch, tokens, width = x.shape
        size = width // self.heads
        qkv = dense(3 * width, self.dtype, kernel_init=small_normal, name="qkv")(x)
        q, k, v = qkv.reshape(batch, tokens, 3, self.heads, size).transpose(2, 0, 3, 1, 4)
        scores = jnp.einsum("bhqd,bhkd->bhqk", q[:, :, :queries], k) / math.sqrt(size)
        mixed = jnp.einsum("bhqk,bhkd->bqhd", jax.nn.softmax(scores), v)
        project = dense(width, self.dtype, kernel_init=small_normal, name="proj")
        return project(mixed.reshape(batch, queries, width))


def bicubic(old: int, new: int, antialias: bool) -> Float[np.ndarray, "new old"]:
    """The matrix that resizes one axis as PyTorch's bicubic interpolation does.

    With antialiasing, that has Pillow's kernel and leaves out what lies past the edge. Without, it
    has OpenCV's kernel and repeats the edge.
    """
    sharpness, reach = (-0.5, max(old / new, 1)) if antialias else (-0.75, 1)
    taps = np.arange(old) if antialias else np.arange(-2, old + 2)
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    d = abs(taps - centres[:, None]) / reach
    near, far = ((sharpness + 2) * d - sharpness - 3) * d**2 + 1, sharpness * (d - 1) * (d - 2) ** 2
    weights = np.select([d < 1, d < 2], [near, far]) @ np.eye(old)[taps.clip(0, old - 1)]
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
