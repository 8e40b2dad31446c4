"""Random changes to training images, drawn for each image inside the compiled step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from holdover.errors import UserError, blame

Image = Float[Array, "height width channels"]
Images = Float[Array, "batch height width channels"]
Mix = Callable[[Callable[[Any], Any], Any], Any]  # See `Augmentation.mixed`.

# These options have random streams of their own, so that adding one leaves the others' draws alone.
_ZOOM, _OWN, _ROTATE_AND_HUE, _MIXUP, _CROP = range(1, 6)
# A crop's shape differs from its image's by at most this factor, as in torchvision.
_WIDEST = 4 / 3


class _Draws(NamedTuple):
    """One image's random numbers, each from 0 to 1."""

    flip: Array
    turn: Array
    shift: Float[Array, " 2"]
    jitter: Float[Array, " 2"]
    erase: Float[Array, " 2"]
    zoom: Array
    rotate: Array
    hue: Array
    crop: Float[Array, " 4"]


@dataclass(frozen=True)
class Augmentation:
    """The `augment` section, as a function of (images, key). Pixels run from 0 to 1.

    Its fields are that section's keys, which docs/config.md explains.
    """

    flip: bool = False
    turn: bool = False
    shift: float = 0.0
    jitter: float = 0.0
    erase: float = 0.0
    zoom: float = 0.0
    rotate: float = 0.0
    hue: float = 0.0
    mixup: float = 0.0
    resized_crop: float | None = None
    own: Callable[..., Any] | None = None  # The user's function, which comes after the others.

    def __call__(self, images: Images, key: PRNGKeyArray) -> Images:
        images = self._built_in(images, key)
        return images if self.own is None else self._by_user(key, images=images)[0]

    def with_boxes(
        self, images: Images, boxes: Float[Array, "batch n 4"], key: PRNGKeyArray
    ) -> tuple[Images, Array, Bool[Array, "batch n"]]:
        """Also moves boxes (x, y, w, h) along, and says whether each centre is still in view."""
        move = partial(self._move_boxes, sides=images.shape[1:3])
        draws = _draws(key, len(boxes))
        centre, size, is_kept = jax.vmap(move)(boxes[..., :2], boxes[..., 2:], draws)
        images = self._built_in(images, key)
        if self.own is not None:
            boxes = jnp.concatenate([centre, size], -1)
            images, boxes = self._by_user(key, images=images, boxes=boxes)
            centre, size = boxes[..., :2], boxes[..., 2:]
        low, high = (jnp.clip(centre + sign * size / 2, 0, 1) for sign in (-1, 1))
        in_view = is_kept & _is_inside(centre)
        return images, jnp.concatenate([(low + high) / 2, high - low], -1), in_view

    def with_masks(
        self, images: Images, masks: Int[Array, "batch height width"], key: PRNGKeyArray
    ) -> tuple[Array, ...]:
        """Also moves masks along. Each pixel takes its nearest one's class, never a blend."""
        move = partial(self._move, nearest=True)
        masks = jax.vmap(move)(masks[..., None], _draws(key, len(masks)))[..., 0]
        images = self._built_in(images, key)
        if self.own is None:
            return images, masks
        return self._by_user(key, images=images, masks=masks)

    def mixed(self, images: Images, key: PRNGKeyArray) -> tuple[Images, Mix]:
        """Mixup (Zhang et al. 2018): blends each image with the one before it in the batch.

        Returns:
            The images, and `mix(loss_of, targets)`. That blends `loss_of(targets)` in the same
            proportions with the loss on the other images' targets, so it suits any loss.
        """
        if not self.mixup:
            return images, lambda loss_of, targets: loss_of(targets)
        weight = jax.random.beta(jax.random.fold_in(key, _MIXUP), self.mixup, self.mixup)
        others = partial(jax.tree.map, partial(jnp.roll, shift=1, axis=0))
        blend = partial(jax.tree.map, lambda own, other: weight * own + (1 - weight) * other)

        def mix(loss_of: Callable[[Any], Any], targets: Any) -> Any:
            return blend(loss_of(targets), loss_of(others(targets)))

        return blend(images, others(images)), mix

    def _built_in(self, images: Images, key: PRNGKeyArray) -> Images:
        def change(image: Image, draws: _Draws) -> Image:
            return self._recolour(self._move(image, draws), draws)

        if self == Augmentation(mixup=self.mixup, own=self.own):
            return images
        return jax.vmap(change)(images, _draws(key, len(images)))

    def _by_user(self, key: PRNGKeyArray, **named: Array) -> tuple[Array, ...]:
        assert self.own is not None
        names, arrays = ", ".join(named), tuple(named.values())
        with blame(f"augment: must be a function of ({names}, key)"):
            result = self.own(*arrays, jax.random.fold_in(key, _OWN))
        result = (result,) if len(arrays) == 1 else tuple(result)
        found, wanted = jax.tree.map(jnp.shape, (result, arrays))
        if found != wanted:
            raise UserError(f"augment: must return {names} of shapes {wanted}, not {found}")
        return result

    def _move(self, image: Image, draws: _Draws, *, nearest: bool = False) -> Image:
        if self.resized_crop:
            image = crop(image, *self._crop_window(draws), nearest=nearest)
        if self.flip:
            image = jnp.where(draws.flip < 0.5, image[:, ::-1], image)
        if self.turn:
            image = turn(image, draws.turn)
        if self.rotate:
            image = rotate(image, self._angle(draws), nearest=nearest)
        if self.zoom:
            image = zoom(image, self._magnification(draws), nearest=nearest)
        if self.shift:
            image = shift(image, self.shift, draws.shift)
        return image

    def _recolour(self, image: Image, draws: _Draws) -> Image:
        if self.hue:
            image = shift_hue(image, self.hue * _signed(draws.hue))
        if self.jitter:
            image = jitter(image, 1 + self.jitter * _signed(draws.jitter))
        if self.erase:
            image = erase(image, self.erase, draws.erase)
        return image

    def _move_boxes(
        self, centre: Array, size: Array, draws: _Draws, sides: tuple[int, ...]
    ) -> tuple[Array, Array, Array]:
        """Does to boxes what `_move` does to their image, and says which no crop has cut off.

        A later shift may bring such a box back into view, but not the pixels of its object.
        """
        is_kept = _is_inside(centre)
        if self.resized_crop:
            start, share = (pair[None, ::-1] for pair in self._crop_window(draws))
            centre, size = (centre - start) / share, size / share
            is_kept &= _is_inside(centre)
        centre = centre - 0.5
        if self.flip:
            centre *= jnp.array([[jnp.where(draws.flip < 0.5, -1, 1), 1]])
        if self.turn:
            quarters = (4 * draws.turn).astype(int)
            centre *= jnp.where(quarters >= 2, -1, 1)
            odd = (quarters % 2 == 1) & (sides[0] == sides[1])
            centre = jnp.where(odd, centre[:, ::-1] * jnp.array([[1, -1]]), centre)
            size = jnp.where(odd, size[:, ::-1], size)
        if self.rotate:  # A box becomes the upright box round its rotated corners.
            pixels, rotation = jnp.array([sides[::-1]]), _rotation(self._angle(draws))
            product = partial(jnp.matmul, precision="highest")  # A GPU would round to TF32.
            centre = product(centre * pixels, rotation) / pixels
            size = product(size * pixels, abs(rotation)) / pixels
        factor = self._magnification(draws)
        centre, size = centre * factor, size * factor
        if self.shift:
            reach, start = _window(sides, self.shift, draws.shift)
            centre += ((jnp.array(reach) - start) / jnp.array(sides))[None, ::-1]
        return centre + 0.5, size, is_kept

    def _crop_window(self, draws: _Draws) -> tuple[Array, Array]:
        """Where the crop starts and how large it is, in fractions of the height and the width."""
        assert self.resized_crop is not None
        area = self.resized_crop + (1 - self.resized_crop) * draws.crop[0]
        # A large crop must be nearly of the image's own shape in order to fit into it.
        ratio = jnp.minimum(_WIDEST, 1 / area) ** _signed(draws.crop[1])
        share = jnp.sqrt(area * jnp.stack([1 / ratio, ratio]))
        return (1 - share) * draws.crop[2:], share

    def _angle(self, draws: _Draws) -> Array:
        return jnp.deg2rad(self.rotate * _signed(draws.rotate))

    def _magnification(self, draws: _Draws) -> Array:
        return 1 + self.zoom * _signed(draws.zoom)


def _draws(key: PRNGKeyArray, count: int) -> _Draws:
    first = jax.random.uniform(key, (count, 8))
    zoom = jax.random.uniform(jax.random.fold_in(key, _ZOOM), (count, 1))
    rotate, hue = jax.random.uniform(jax.random.fold_in(key, _ROTATE_AND_HUE), (2, count))
    flip, turn, shift, jitter, erase = jnp.split(first, [1, 2, 4, 6], axis=1)
    crop = jax.random.uniform(jax.random.fold_in(key, _CROP), (count, 4))
    return _Draws(flip[:, 0], turn[:, 0], shift, jitter, erase, zoom[:, 0], rotate, hue, crop)


def _is_inside(centres: Array) -> Array:
    return ((centres >= 0) & (centres <= 1)).all(-1)


def _signed(draw: Array) -> Array:
    return 2 * draw - 1


def turn(image: Image, draw: Array) -> Image:
    """Turns the image by a multiple of 90 degrees, or of 180 if the image is not square."""
    quarters = (4 * draw).astype(int)
    image = jnp.where(quarters >= 2, image[::-1, ::-1], image)
    is_square = image.shape[0] == image.shape[1]
    return jnp.where(quarters % 2 == 1, jnp.rot90(image), image) if is_square else image


def shift(image: Image, fraction: float, draws: Float[Array, " 2"]) -> Image:
    """Shifts by whole pixels, up to `fraction` of each side. The edge is repeated into the gap."""
    reach, (top, left) = _window(image.shape[:2], fraction, draws)
    padded = jnp.pad(image, [(reach[0],) * 2, (reach[1],) * 2, (0, 0)], mode="edge")
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def _window(sides: tuple[int, ...], fraction: float, draws: Array) -> tuple[list[int], Array]:
    reach = [max(round(fraction * side), 1) for side in sides]
    return reach, (draws * (2 * jnp.array(reach) + 1)).astype(int)


def rotate(image: Image, radians: Array, *, nearest: bool = False) -> Image:
    """Rotates anticlockwise about the middle. The edge is repeated into the corners."""
    middle = (jnp.array(image.shape[:2]) - 1)[:, None, None] / 2
    offsets = jnp.indices(image.shape[:2]) - middle
    sources = jnp.einsum("ij,ihw->jhw", _rotation(radians), offsets, precision="highest") + middle

    def sample(plane: Array) -> Array:
        return map_coordinates(plane, list(sources), order=0 if nearest else 1, mode="nearest")

    return jax.vmap(sample, in_axes=2, out_axes=2)(image)


def _rotation(radians: Array) -> Float[Array, "2 2"]:
    cos, sin = jnp.cos(radians), jnp.sin(radians)
    return jnp.array([[cos, -sin], [sin, cos]])


def zoom(image: Image, factor: Array, *, nearest: bool = False) -> Image:
    """Magnifies about the middle. The edge is repeated into the gap."""

    def sources(side: int) -> Array:
        middle = (side - 1) / 2
        return (jnp.arange(side, dtype=float) - middle) / factor + middle

    return _resampled(image, *map(sources, image.shape[:2]), nearest=nearest)


def crop(image: Image, start: Array, share: Array, *, nearest: bool = False) -> Image:
    """Enlarges a window to the whole image. Its `start` and `share` are fractions of each side."""
    rows, columns = (
        start[axis] * side + (jnp.arange(side) + 0.5) * share[axis] - 0.5
        for axis, side in enumerate(image.shape[:2])
    )
    return _resampled(image, rows, columns, nearest=nearest)


def _resampled(image: Image, *sources: Array, nearest: bool) -> Image:
    """Each row, and each column, comes from the place that `sources` gives for it."""
    rows, columns = (jnp.clip(places, 0, len(places) - 1) for places in sources)
    if nearest:
        return image[rows.round().astype(int)][:, columns.round().astype(int)]

    def weights(places: Array) -> Array:
        return jnp.maximum(1 - abs(places[:, None] - jnp.arange(len(places), dtype=float)[None]), 0)

    return jnp.einsum("ih,jw,hwc->ijc", weights(rows), weights(columns), image)


def shift_hue(image: Image, fraction: Array) -> Image:
    """Moves each hue by a fraction of the HSV colour wheel, and keeps saturation and value."""
    if image.shape[-1] != 3:
        raise UserError("augment.hue has no effect on grey images; set it to 0")
    red, green, blue = jnp.split(image, 3, axis=-1)
    value = image.max(-1, keepdims=True)
    chroma = value - image.min(-1, keepdims=True)
    sixths = jnp.select(
        [value == red, value == green],
        [green - blue, blue - red + 2 * chroma],
        red - green + 4 * chroma,
    ) / jnp.where(chroma > 0, chroma, 1)
    position = (jnp.array([[[5, 3, 1]]]) + sixths + 6 * fraction) % 6
    return value - chroma * jnp.clip(jnp.minimum(position, 4 - position), 0, 1)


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
