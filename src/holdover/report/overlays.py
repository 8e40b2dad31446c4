"""Masks drawn over their photos."""

import colorsys

import numpy as np

_TINT = 0.2  # The inside of a region is tinted lightly, so that the photo still shows.
_PIXELS_PER_LINE_WIDTH = 300


def class_colours(count: int) -> np.ndarray:
    """[count, 3] in uint8. Steps of the golden ratio keep neighbours' hues apart."""
    hues = (0.75 + 0.618 * np.arange(count)) % 1
    return (255 * np.array([colorsys.hsv_to_rgb(hue, 0.9, 1) for hue in hues])).astype(np.uint8)


def overlay(photo: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Tints and outlines every class but the first, and darkens the pixels that have no label.

    Args:
        photo: RGB in uint8.
        mask: The class number of each pixel, or -1 where it has none.
    """
    from scipy import ndimage

    window = 2 * max(min(mask.shape) // _PIXELS_PER_LINE_WIDTH, 1) + 1
    # An edge between two classes is drawn once, on the side of the later one.
    is_edge = ndimage.minimum_filter(np.where(mask < 0, mask.max(), mask), window) < mask
    colours = np.concatenate([class_colours(max(int(mask.max()), 0) + 1), np.zeros((1, 3), "u1")])
    opacity = np.select([is_edge, mask > 0, mask < 0], [1, _TINT, 0.6])[..., None]
    return (photo * (1 - opacity) + colours[mask] * opacity).round().astype(np.uint8)
