"""Images in the replay. Each frame is stored once, and a row holds only the places of its frames.

A step's next image is the next step's own, and stacked frames recur in several observations, so a
stack of four would otherwise be stored eight times.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt8

from holdover.rl.envs.spaces import Image


class Frames(struct.PyTreeNode):
    """A ring of one image's frames."""

    pixels: UInt8[Array, "capacity pixels"]
    cursor: Array  # Where the next frame goes.

    def add(self, chunk: UInt8[Array, "n pixels"], count: Array) -> Self:
        offsets = jnp.arange(len(chunk))
        places = jnp.where(offsets < count, self.place(offsets), len(self.pixels))
        pixels = self.pixels.at[places].set(chunk, mode="drop")
        return self.replace(pixels=pixels, cursor=self.place(count))

    def place(self, offsets: Array) -> Array:
        return (self.cursor + offsets) % len(self.pixels)

    def would_overwrite(self, places: Int[Array, " n"], count: Array) -> Bool[Array, " n"]:
        return (places - self.cursor) % len(self.pixels) < count


@dataclass(frozen=True)
class Stack:
    """How an image is made of `depth` frames, which lie along `axis` with the newest last."""

    image: Image
    axis: int = 0
    depth: int = 1

    @classmethod
    def of(cls, image: Image, seen: UInt8[np.ndarray, "steps *shape"]) -> "Stack":
        """Finds the stacking in an episode, whichever wrapper made it. A miss only costs room."""
        rows = len(image.shape) + image.rows_axis
        stacks = [
            cls(image, axis, depth)
            for axis, length in enumerate(image.shape)
            for depth in range(length, 1, -1)
            if axis not in (rows, rows + 1) and length % depth == 0
        ]
        is_moving = (seen != seen[:1]).any()
        fitting = (stack for stack in stacks if is_moving and _has_shifted(stack._cut(seen)).all())
        return next(fitting, cls(image))

    @classmethod
    def from_json(cls, images: Sequence[Image], saved: Sequence[Sequence[int]]) -> list["Stack"]:
        return [cls(image, *entry) for image, entry in zip(images, saved, strict=True)]

    def to_json(self) -> list[int]:
        return [self.axis, self.depth]

    def empty(self, steps: int) -> Frames:
        """A ring that holds one episode of so many steps, with its whole first stack."""
        shape = (steps + self.depth, self.image.size // self.depth)
        return Frames(jnp.zeros(shape, jnp.uint8), jnp.int32(0))

    def split(self, images: UInt8[np.ndarray, "steps *shape"]) -> tuple[np.ndarray, np.ndarray]:
        """An episode's frames, and for each image which of them it is made of."""
        cut = self._cut(images)
        frames: list[np.ndarray] = []
        places: list[list[int]] = []
        for stack, has_shifted in zip(cut, [False, *_has_shifted(cut)], strict=True):
            own = places[-1][1:] if has_shifted else []
            for index in range(len(own), self.depth):
                # A first stack is padded with copies of one frame.
                if has_shifted or not index or not np.array_equal(stack[index], frames[-1]):
                    frames.append(stack[index])
                own = [*own, len(frames) - 1]
            places.append(own)
        return np.stack(frames), np.array(places, np.int32)

    def join(self, frames: Any) -> Any:
        """The images that are made of frames of shape (..., depth, pixels), in JAX or NumPy."""
        batch, before = frames.shape[:-2], math.prod(self.image.shape[: self.axis])
        frames = frames.reshape(math.prod(batch), self.depth, before, -1)
        return frames.swapaxes(1, 2).reshape(*batch, *self.image.shape)

    def _cut(self, images: np.ndarray) -> UInt8[np.ndarray, "steps depth pixels"]:
        before = math.prod(self.image.shape[: self.axis])
        frames = images.reshape(len(images), before, self.depth, -1).swapaxes(1, 2)
        return frames.reshape(len(images), self.depth, -1)


def randomly_shifted(images: Array, image: Image, most: int, key: PRNGKeyArray) -> Array:
    """DrQ's augmentation (Kostrikov et al. 2021), in which edges are repeated to fill the gap.

    Each entry along the first axis moves by up to `most` pixels each way, with all of its frames.
    """

    def shifted(one: Array, offsets: Array) -> Array:
        for axis, offset in zip((image.rows_axis, image.rows_axis + 1), offsets, strict=True):
            one = jnp.take(one, jnp.arange(one.shape[axis]) + offset, axis, mode="clip")
        return one

    return jax.vmap(shifted)(images, jax.random.randint(key, (len(images), 2), -most, most + 1))


def _has_shifted(stacks: UInt8[np.ndarray, "steps depth pixels"]) -> np.ndarray:
    """Whether each stack but the first is the one before it, less its oldest frame, plus one."""
    return (stacks[1:, :-1] == stacks[:-1, 1:]).all((1, 2))
