"""Random changes to training images, drawn for each image inside the compiled step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from holdover.errors import UserError, blame

Image = Float[Array, "height width channels"]


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    turn: bool = False
    shift: float = 0.0
    jitter: float = 0.0
    erase: float = 0.0
    zoom: float = 0.0
    own: Callable[..., Any] | None = None  # The user's function, which comes after the others.

    def __call__(self, images: Float[Array, "batch h w c"], key: PRNGKeyArray) -> Array:
        """Pixels run from 0 to 1."""
        images = self._built_in(images, key)
        return images if self.own is None else self._by_user(key, images)[0]

    def with_boxes(
        self,
        images: Float[Array, "batch h w c"],
        boxes: Float[Array, "batch n 4"],
        key: PRNGKeyArray,
    ) -> tuple[Array, Array, Bool[Array, "batch n"]]:
        """Also moves boxes (x, y, w, h) along, and says whether each centre is still in view."""
        move = partial(self._moved, sides=images.shape[1:3])
        centre, size = jax.vmap(move)(boxes[..., :2], boxes[..., 2:], _draws(key, len(boxes)))
        images = self._built_in(images, key)
        if self.own is not None:
            images, boxes = self._by_user(key, images, jnp.concatenate([centre, size], -1))
            centre, size = boxes[..., :2], boxes[..., 2:]
        low, high = (jnp.clip(centre + sign * size / 2, 0, 1) for sign in (-1, 1))
        in_view = ((centre >= 0) & (centre <= 1)).all(-1)
        return images, jnp.concatenate([(low + high) / 2, high - low], -1), in_view

    def _built_in(self, images: Array, key: PRNGKeyArray) -> Array:
        if self == Augmentation(own=self.own):
            return images
        return jax.vmap(self._one)(images, _draws(key, len(images)))

    def _by_user(self, key: PRNGKeyArray, *arrays: Array) -> tuple[Array, ...]:
        assert self.own is not None
        names = "images" if len(arrays) == 1 else "images, boxes"
        with blame(f"augment: must be a function of ({names}, key)"):
            result = self.own(*arrays, jax.random.fold_in(key, 2))
        result = (result,) if len(arrays) == 1 else tuple(result)
        if (found := jax.tree.map(jnp.shape, result)) != (
            wanted := jax.tree.map(jnp.shape, arrays)
        ):
            raise UserError(f"augment: must return {names} of shapes {wanted}, not {found}")
        return result

    def _one(self, image: Image, draws: Float[Array, " 9"]) -> Image:
        if self.flip:
            image = jnp.where(draws[0] < 0.5, image[:, ::-1], image)
        if self.turn:
            image = turn(image, draws[1])
        if self.zoom:
            image = zoom(image, 1 + self.zoom * (2 * draws[8] - 1))
        if self.shift:
            image = shift(image, self.shift, draws[2:4])
        if self.jitter:
            image = jitter(image, 1 + self.jitter * (2 * draws[4:6] - 1))
        if self.erase:
            image = erase(image, self.erase, draws[6:8])
        return image

    def _moved(
        self, centre: Array, size: Array, draws: Array, sides: tuple[int, ...]
    ) -> tuple[Array, Array]:
        """The geometry of `_one`, about the middle of the image."""
        centre = centre - 0.5
        if self.flip:
            centre *= jnp.array([[jnp.where(draws[0] < 0.5, -1, 1), 1]])
        if self.turn:
            quarters = (4 * draws[1]).astype(int)
            centre *= jnp.where(quarters >= 2, -1, 1)
            odd = (quarters % 2 == 1) & (sides[0] == sides[1])
            centre = jnp.where(odd, centre[:, ::-1] * jnp.array([[1, -1]]), centre)
            size = jnp.where(odd, size[:, ::-1], size)
        factor = 1 + self.zoom * (2 * draws[8] - 1)
        centre, size = centre * factor, size * factor
        if self.shift:
            reach, start = _window(sides, self.shift, draws[2:4])
            centre += ((jnp.array(reach) - start) / jnp.array(sides))[None, ::-1]
        return centre + 0.5, size


def _draws(key: PRNGKeyArray, count: int) -> Float[Array, "count 9"]:
    more = jax.random.uniform(jax.random.fold_in(key, 1), (count, 1))
    return jnp.concatenate([jax.random.uniform(key, (count, 8)), more], axis=1)


def turn(image: Image, draw: Array) -> Image:
    """By a multiple of 90 degrees, or of 180 if the image is not square."""
    quarters = (4 * draw).astype(int)
    image = jnp.where(quarters >= 2, image[::-1, ::-1], image)
    is_square = image.shape[0] == image.shape[1]
    return jnp.where(quarters % 2 == 1, jnp.rot90(image), image) if is_square else image


def shift(image: Image, fraction: float, draws: Float[Array, " 2"]) -> Image:
    """By whole pixels, up to `fraction` of each side. The edge is repeated into the gap."""
    reach, (top, left) = _window(image.shape[:2], fraction, draws)
    padded = jnp.pad(image, [(reach[0],) * 2, (reach[1],) * 2, (0, 0)], mode="edge")
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def _window(sides: tuple[int, ...], fraction: float, draws: Array) -> tuple[list[int], Array]:
    reach = [max(round(fraction * side), 1) for side in sides]
    return reach, (draws * (2 * jnp.array(reach) + 1)).astype(int)


def zoom(image: Image, factor: Array) -> Image:
    """About the middle, bilinear. The edge is repeated into the gap."""

    def weights(side: int) -> Array:
        pixels, middle = jnp.arange(side, dtype=float), (side - 1) / 2
        sources = jnp.clip((pixels - middle) / factor + middle, 0, side - 1)
        return jnp.maximum(1 - abs(sources[:, None] - pixels[None]), 0)

    return jnp.einsum("ih,jw,hwc->ijc", *map(weights, image.shape[:2]), image)


def jitter(image: Image, factors: Float[Array, " 2"]) -> Image:
    brightness, contrast = factors
    return jnp.clip(brightness * (image.mean() + contrast * (image - image.mean())), 0, 1)


def erase(image: Image, fraction: float, draws: Float[Array, " 2"]) -> Image:
    """Cutout (DeVries and Taylor 2017): a patch, `fraction` of each side, takes the mean colour."""
    rows, columns = (
        abs((jnp.arange(side) + 0.5) / side - centre) < fraction / 2
        for side, centre in zip(image.shape[:2], draws, strict=True)
    )
    patch = rows[:, None, None] & columns[None, :, None]
    return jnp.where(patch, image.mean((0, 1), keepdims=True), image)
