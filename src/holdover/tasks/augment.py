"""Random changes to training images, drawn for each image inside the compiled step."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Image = Float[Array, "height width channels"]


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    turn: bool = False
    shift: float = 0.0
    jitter: float = 0.0
    erase: float = 0.0

    def __call__(self, images: Float[Array, "batch h w c"], key: PRNGKeyArray) -> Array:
        """Pixels run from 0 to 1."""
        if self == Augmentation():
            return images
        return jax.vmap(self._one)(images, jax.random.uniform(key, (len(images), 8)))

    def _one(self, image: Image, draws: Float[Array, " 8"]) -> Image:
        if self.flip:
            image = jnp.where(draws[0] < 0.5, image[:, ::-1], image)
        if self.turn:
            image = turn(image, draws[1])
        if self.shift:
            image = shift(image, self.shift, draws[2:4])
        if self.jitter:
            image = jitter(image, 1 + self.jitter * (2 * draws[4:6] - 1))
        if self.erase:
            image = erase(image, self.erase, draws[6:8])
        return image


def turn(image: Image, draw: Array) -> Image:
    """By a multiple of 90 degrees, or of 180 if the image is not square."""
    quarters = (4 * draw).astype(int)
    image = jnp.where(quarters >= 2, image[::-1, ::-1], image)
    is_square = image.shape[0] == image.shape[1]
    return jnp.where(quarters % 2 == 1, jnp.rot90(image), image) if is_square else image


def shift(image: Image, share: float, draws: Float[Array, " 2"]) -> Image:
    """By whole pixels, up to `share` of each side. The edge is repeated into the gap."""
    reach = [max(round(share * side), 1) for side in image.shape[:2]]
    padded = jnp.pad(image, [(reach[0],) * 2, (reach[1],) * 2, (0, 0)], mode="edge")
    top, left = (draws * (2 * jnp.array(reach) + 1)).astype(int)
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def jitter(image: Image, factors: Float[Array, " 2"]) -> Image:
    brightness, contrast = factors
    return jnp.clip(brightness * (image.mean() + contrast * (image - image.mean())), 0, 1)


def erase(image: Image, share: float, draws: Float[Array, " 2"]) -> Image:
    """Cutout (DeVries and Taylor 2017): a patch, `share` of each side, takes the mean colour."""
    rows, columns = (
        abs((jnp.arange(side) + 0.5) / side - centre) < share / 2
        for side, centre in zip(image.shape[:2], draws, strict=True)
    )
    patch = rows[:, None, None] & columns[None, :, None]
    return jnp.where(patch, image.mean((0, 1), keepdims=True), image)
