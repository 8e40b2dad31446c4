"""Which values in a set of masks are classes, and which are stray.

A value's share of the pixels cannot tell, because a real class may be rarer than the blur round a
common one. Its shapes can: a class is drawn, in patches or lines, while antialiasing leaves blends
of two neighbours, and an editor leaves specks, or nearly the value of another class.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from holdover.data.mask_pixels import TRANSPARENT, MaskPixels, channels_of, is_colour
from holdover.data.preprocessing import with_channels
from holdover.errors import UserError

IGNORED = -1  # in place of a class number

_STRAY = -2
_FEWEST_PIXELS = 12  # A class needs this many in all masks together, unless it is an index.
_COMMON = 0.05  # A value with this fraction of all pixels is a class, whatever its shapes.
_NEAR, _NEAR_IN_NOISE = 8, 40  # A rarer value within so many levels of a class is its variant.
_NOISY_VALUES = 16  # A mask with more stray values than this was blurred or compressed.
_SMALL_INDEX = 48  # Values up to this look black as grey levels, so they are likely indices.
_PHOTO_VALUES, _MOST_VALUES = 64, 2**16  # A photo has more than the first, and no mask the second.
_MOST_SHADED = 0.04  # of a mask's pixels
_SAMPLED_SIDE = 256


@dataclass
class Census:
    """The pixels of each code in one mask, or in many.

    Attributes:
        pixels: All of them.
        drawn: Those in masks where the code forms patches or lines.
        clean: Those of `drawn` in masks without noise, whose codes are exact.
    """

    pixels: Counter[int] = field(default_factory=Counter)
    drawn: Counter[int] = field(default_factory=Counter)
    clean: Counter[int] = field(default_factory=Counter)

    def add(self, other: "Census", renamed: Mapping[int, int]) -> None:
        """Adds another's counts, with the codes in `renamed` replaced."""
        for name, counts in vars(self).items():
            for code, count in getattr(other, name).items():
                counts[renamed.get(code, code)] += count


def refuse_photo(mask: MaskPixels) -> None:
    """A mask's pixels are as bright as their class, but for noise at edges, and never shaded."""
    codes = mask.by_colour().codes
    step = -(-max(codes.shape) // _SAMPLED_SIDE)
    sample = codes[::step, ::step]
    values, inverse, counts = np.unique(sample, return_inverse=True, return_counts=True)
    if len(values) <= _PHOTO_VALUES or mask.is_invisible:
        return
    differs = sample != np.roll(codes[::step], 1, axis=1)[:, ::step]
    shades = _shades(channels_of(values) / _unit(values), counts)[inverse] * differs
    is_shaded = (shades > _NEAR) & _is_level(sample)
    if is_shaded.mean() > _MOST_SHADED or np.mean(shades > _NEAR / 2) > 0.5:
        raise UserError(
            f"it looks like a photo, not a mask: its shaded pixels are past the limit of "
            f"{_MOST_SHADED:.0%} (point data.masks at the masks)"
        )


def _shades(colours: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How much each colour's brightness differs from that of the commonest one like it.

    JPEG smears colours far past an edge, but keeps their brightness.
    """
    brightness, shades = with_channels(colours, 1)[:, 0], np.zeros(len(colours))
    distances = np.full(len(colours), np.inf)
    for _ in range(255):  # No mask has more classes.
        if distances.max() <= _NEAR_IN_NOISE:
            break
        commonest = (counts * (distances > _NEAR_IN_NOISE)).argmax()
        own = abs(colours - colours[commonest]).max(-1)
        shades = np.where(own < distances, abs(brightness - brightness[commonest]), shades)
        distances = np.minimum(distances, own)
    return shades


def census_of(mask: MaskPixels) -> Census:
    pixels = _counts(mask.codes)
    if len(pixels) > _MOST_VALUES:
        raise UserError(f"it looks like a photo, not a mask: it has over {_MOST_VALUES:,} values")
    drawn = Counter[int]() if mask.is_lossy else _drawn(mask.codes, pixels)
    if not mask.is_lossy and len(pixels) - len(drawn) <= _NOISY_VALUES:
        return Census(pixels, drawn, drawn.copy())
    return Census(pixels, drawn | _counts(mask.codes[_is_level(mask.codes)]))


def _drawn(codes: np.ndarray, pixels: Counter[int]) -> Counter[int]:
    """Those of `pixels` whose codes mostly lie in patches, or in lines that are no blends."""
    solid = _counts(codes[_is_solid(codes)])
    drawn = Counter({code: n for code, n in pixels.items() if solid[code] >= 0.6 * n})
    if len(drawn) == len(pixels):
        return drawn
    lines = _counts(codes[_is_linked(codes) & ~_is_blend(codes)])
    return drawn | Counter(
        {code: n for code, n in pixels.items() if lines[code] >= max(0.8 * n, _FEWEST_PIXELS)}
    )


def are_indices(census: Census) -> bool:
    """Whether the values are class indices. Unlike grey levels, close indices are not alike."""
    levels = [int(channels_of(code).max()) for code in census.clean if code != TRANSPARENT]
    levels = [level for level in levels if level >= 0 and level not in (255, 65535)]
    small = [level for level in levels if 0 < level <= _SMALL_INDEX]
    if len(levels) < 2:
        return bool(small)
    return max(levels) <= _SMALL_INDEX or len(small) > 2


def find_classes(census: Census, known: Collection[int], *, indices: bool) -> list[int]:
    """The codes that are classes, beside the `known` ones, from the most to the least drawn."""
    total, found = census.pixels.total(), list(known)
    common = {code for code, n in census.pixels.items() if n >= _COMMON * total}
    weight = Counter({code: census.pixels[code] for code in common}) | census.drawn
    if len(census.pixels) <= 2:  # A blend lies between two classes, so it needs a third value.
        return [code for code in census.pixels if code not in known]
    codes = [code for code, _ in weight.most_common()]
    points, counts, unit = channels_of(codes), np.array([weight[c] for c in codes]), _unit(codes)
    for code, point in zip(codes, points, strict=True):
        if code in found:
            continue
        distances = abs(channels_of(found).reshape(-1, 3) - point).max(-1) / unit
        if indices:
            is_class = weight[code] >= _FEWEST_PIXELS or code - 1 in weight
        elif code in census.clean or (code in common and census.clean):
            rivals = [found[i] for i in np.flatnonzero(distances <= _NEAR)]
            is_variant = any(census.pixels[code] < 0.1 * census.pixels[rival] for rival in rivals)
            is_class = weight[code] >= _FEWEST_PIXELS and not is_variant
            is_class |= code == TRANSPARENT
        elif (distances <= _NEAR_IN_NOISE).any():
            is_class = False
        else:  # Noise spreads a class over many values, which count together.
            is_class = counts[abs(points - point).max(-1) / unit <= _NEAR].sum() >= _FEWEST_PIXELS
        found += [code] * bool(is_class)
    return found[len(known) :]


def find_thin_classes(census: Census, known: Collection[int]) -> list[int]:
    """The classes of noisy masks that are only lines, and so are level nowhere.

    Their values lie further outside those of the other classes than any blend or noise does.
    """
    noise = census.pixels - census.clean
    if not known or len(noise) <= _NOISY_VALUES:
        return []
    codes, counts, found = np.array(list(noise)), np.array(list(noise.values())), list(known)
    unit = _unit(codes)
    points = channels_of(codes) / unit
    while True:
        span = channels_of(found) / unit
        outside = np.maximum(span.min(0) - points, points - span.max(0)).max(-1)
        order = np.argsort(-outside, kind="stable")
        enough = order[counts[order].cumsum() >= _FEWEST_PIXELS]
        if not len(enough) or outside[enough[0]] <= 2 * _NEAR_IN_NOISE:
            return found[len(known) :]
        is_alike = abs(points - points[enough[0]]).max(-1) <= _NEAR_IN_NOISE
        found.append(int(codes[(counts * is_alike).argmax()]))


def mend(mask: MaskPixels, classes: Mapping[int, int], *, indices: bool) -> np.ndarray:
    """Gives each pixel its class number, or refuses a picture that is no mask.

    A stray pixel gets the class of the most similar value. On an edge or in a speck, only the
    classes round it are considered, so that no ring of grey 128 appears between 0 and 255.

    Args:
        mask: The mask, with its codes as the classes have them.
        classes: The class number of each code that is not stray.
        indices: What `are_indices` said of the whole set.
    """
    codes, inverse = np.unique(mask.codes, return_inverse=True)
    exact = np.array([classes.get(code, _STRAY) for code in codes.tolist()], np.int16)
    if _STRAY not in exact:
        return exact[inverse]
    numbers = np.array(list(classes.values()), np.int16)
    offsets = channels_of(codes)[:, None] - channels_of(list(classes))
    distances = np.linalg.norm(offsets, axis=-1) / np.sqrt(3) / _unit(classes)
    nearest = np.where(exact == _STRAY, numbers[distances.argmin(1)], exact)[inverse]
    is_noisy = mask.is_lossy or np.count_nonzero(exact == _STRAY) > _NOISY_VALUES
    if is_noisy and np.median(distances.min(1)[inverse]) > _NEAR / 2:
        raise UserError("it looks like a photo, not a mask: most of its pixels fit no class")
    near = -1 if indices else _NEAR_IN_NOISE if is_noisy else _NEAR
    far = ((exact == _STRAY) & (distances.min(1) > near))[inverse]
    doubtful = far.copy()
    if not indices:  # A blend can hit the value of a third class by chance.
        snapped = np.array(list(classes), np.int32)[distances.argmin(1)][inverse]
        doubtful |= _is_blend(mask.codes) & ~_is_solid(np.where(far, -1 - inverse, snapped))
    if doubtful.all():
        return nearest
    around = {n: (nearest == n) & ~doubtful for n in set(numbers.tolist())}
    around = {n: ndimage.maximum_filter(sure, 5)[doubtful] for n, sure in around.items()}
    allowed = np.stack([around[n] for n in numbers.tolist()], axis=1)
    pieces = ndimage.label(doubtful, np.ones((3, 3)))[0][doubtful]
    is_local = (np.bincount(pieces)[pieces] < _FEWEST_PIXELS) | (sum(around.values()) > 1) | indices
    allowed |= ~(is_local & allowed.any(1))[:, None]
    nearest[doubtful] = numbers[np.where(allowed, distances[inverse[doubtful]], np.inf).argmin(1)]
    return nearest


def _unit(codes: Iterable[int]) -> float:
    """The size of one 8-bit grey level in these codes, which is 257 in a mask of 16 bits."""
    return 257 if any(code >= 2**15 and not is_colour(code) for code in codes) else 1


def _counts(codes: np.ndarray) -> Counter[int]:
    return Counter(
        dict(zip(*(x.tolist() for x in np.unique(codes, return_counts=True)), strict=True))
    )


def _is_solid(codes: np.ndarray) -> np.ndarray:
    """The pixels that belong to a square of four equal ones."""
    corner = codes[:-1, :-1]
    square = (corner == codes[1:, :-1]) & (corner == codes[:-1, 1:]) & (corner == codes[1:, 1:])
    square = np.pad(square, 1)
    return square[:-1, :-1] | square[1:, :-1] | square[:-1, 1:] | square[1:, 1:]


def _is_linked(codes: np.ndarray) -> np.ndarray:
    """The pixels that have two equal neighbours, as those inside a line do."""
    equal = np.zeros(codes.shape, np.uint8)
    for one, other in _opposite_neighbours(np.pad(codes, 1, constant_values=-(2**30))):
        equal += (one == codes).astype(np.uint8) + (other == codes)
    return equal >= 2


def _is_blend(codes: np.ndarray) -> np.ndarray:
    """The pixels whose colour lies between those of two opposite neighbours."""
    planes = channels_of(codes) if is_colour(codes.max()) else codes[..., None]
    blend = np.zeros(codes.shape, bool)
    for one, other in _opposite_neighbours(np.pad(planes, ((1, 1), (1, 1), (0, 0)), "edge")):
        between = (np.minimum(one, other) <= planes) & (planes <= np.maximum(one, other))
        blend |= between.all(-1) & (one != planes).any(-1) & (other != planes).any(-1)
    return blend


def _opposite_neighbours(padded: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    for row, column in (0, 0), (0, 1), (0, 2), (1, 0):
        yield (
            padded[row:, column:][:height, :width],
            padded[2 - row :, 2 - column :][:height, :width],
        )


def _is_level(codes: np.ndarray) -> np.ndarray:
    """The pixels of a JPEG round which nothing changes by more than its noise."""
    planes = ndimage.median_filter(channels_of(codes), (3, 3, 1))
    spread = ndimage.maximum_filter(planes, (5, 5, 1)) - ndimage.minimum_filter(planes, (5, 5, 1))
    is_typical = abs(channels_of(codes) - planes).max(-1) <= _NEAR
    return (spread.max(-1) <= _NEAR_IN_NOISE // 2) & is_typical
