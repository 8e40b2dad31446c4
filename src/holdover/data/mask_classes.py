"""From the values in a set of masks to named classes, with `data.classes` and `data.ignore`."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from holdover.data.files import some
from holdover.data.mask_pixels import (
    TRANSPARENT,
    MaskPixels,
    Value,
    channels_of,
    code_of,
    is_colour,
    value_of,
)
from holdover.data.mask_values import (
    IGNORED,
    Census,
    are_indices,
    census_of,
    find_classes,
    find_thin_classes,
    mend,
)
from holdover.errors import UserError

log = logging.getLogger(__name__)

MAX_CLASSES = 255
_VOID_INDICES, _VOID_COLOUR = (255, 65535), code_of("#e0e0c0")  # The colour is VOC's for 255.

# Names for the values in ascending order, or each name's values.
Declared = Sequence[str] | Mapping[str, Sequence[Value]] | None


class MaskSurvey(NamedTuple):
    """What is kept of one mask while the classes are being found."""

    name: str
    census: Census
    palette: dict[int, int] | None  # the colour of each index that it uses
    is_invisible: bool = False

    @property
    def codes(self) -> set[int]:
        """Its values, and the colours that they stand for."""
        return {*self.census.pixels, *(self.palette or {}).values()}

    @classmethod
    def of(cls, name: str, mask: MaskPixels) -> "MaskSurvey":
        census = census_of(mask)
        if mask.palette is None:
            return cls(name, census, None, mask.is_invisible)
        return cls(name, census, {index: int(mask.palette[index]) for index in census.pixels})


@dataclass(frozen=True)
class Legend:
    """What the values of a set of masks mean."""

    classes: dict[str, list[Value]]  # Each name's values. The order is that of the class numbers.
    numbers: dict[int, int]  # the class number of each code, or IGNORED
    by_index: bool  # If false, a palette is read by its colours.
    indices: bool  # whether the values are class indices, and not grey levels or colours
    merges_transparent: bool  # whether transparent is one class with black

    def apply(self, mask: MaskPixels) -> tuple[np.ndarray, int]:
        """A mask's class numbers, and how many of its pixels were stray."""
        mask = mask if self.by_index else mask.by_colour()
        if self.merges_transparent:
            mask = mask._replace(codes=np.where(mask.codes == TRANSPARENT, 0, mask.codes))
        stray = np.count_nonzero(~np.isin(mask.codes, list(self.numbers)))
        return mend(mask, self.numbers, indices=self.indices), int(stray)

    def stray_values(self, surveys: Sequence[MaskSurvey]) -> Counter[int]:
        """The pixels of each code that is no class."""
        pixels = _census(surveys, self.by_index, self.merges_transparent).pixels
        return Counter({code: n for code, n in pixels.items() if code not in self.numbers})


def empty_masks(surveys: Sequence[MaskSurvey]) -> set[int]:
    """The invisible masks on which nothing is drawn, since some tools never set the alpha."""
    if all(survey.is_invisible for survey in surveys):
        return set()
    has_alpha = any(TRANSPARENT in survey.census.pixels for survey in surveys)
    return {
        row
        for row, survey in enumerate(surveys)
        if survey.is_invisible and (has_alpha or len(survey.census.pixels) == 1)
    }


def legend_of(
    surveys: Sequence[MaskSurvey], declared: Declared, ignore: Sequence[Value], as_stored: bool
) -> Legend:
    """Finds the classes in the surveys of all masks, or checks the declared ones against them.

    With `as_stored`, it knows no void and no thin classes, as a run with `split_version=1` did not.
    """
    palette = _shared_palette(surveys)
    listed = declared if isinstance(declared, Mapping) else {}
    named = [code_of(value) for values in (ignore, *listed.values()) for value in values]
    merges = TRANSPARENT not in named and not any(
        0 in survey.census.drawn and TRANSPARENT in survey.census.drawn for survey in surveys
    )
    census = _census(surveys, bool(palette), merges)

    def codes_of(values: Iterable[Value]) -> list[int]:
        index_of = {colour: index for index, colour in palette.items()}
        codes = {value: code_of(value) for value in values}
        return [index_of.get(c, c) if isinstance(v, str) else c for v, c in codes.items()]

    ignored, classes = codes_of(ignore), {name: codes_of(own) for name, own in listed.items()}
    known = [code for codes in (ignored, *classes.values()) for code in codes]
    if twice := [value_of(code) for code in set(known) if known.count(code) > 1]:
        raise UserError(
            f"data.classes and data.ignore give {some(twice)} more than one meaning; "
            "in eval, data.classes is the run's own unless you set it"
        )
    indices = bool(palette) or are_indices(census)
    found = find_classes(census, known, indices=indices)
    if not as_stored:
        kept = [code for code in (*known, *found) if code not in ignored]
        void = [code for code in _void(census, kept, indices=indices) if code not in known]
        found = [code for code in found if code not in void]
        _check_void(void, surveys, [] if listed else list(declared or ()), found)
        ignored += void
        found += [] if indices or listed else find_thin_classes(census, [*ignored, *found])
    found.sort(key=_brightness)
    if listed and found:
        where = (survey.name for survey in surveys if found[0] in survey.codes)
        raise UserError(
            f"data.classes: the masks also hold {some(map(value_of, found))} "
            f"(as in {next(where, surveys[0].name)}), and the classes are "
            f"{some(f'{name}: {some(own)}' for name, own in listed.items())}; "
            "give each value to a class, or list it in data.ignore"
        )
    classes = classes or _named(found, list(declared or ()), ignored)
    _check_count(classes, census)
    if declared and not listed:
        _tell_colours(classes, census, palette)
    if not (declared or indices or as_stored):
        _refuse_twins(found, surveys)
    numbers = {code: n for n, codes in enumerate(classes.values()) for code in codes}
    values = {name: list(map(value_of, codes)) for name, codes in classes.items()}
    return Legend(values, numbers | dict.fromkeys(ignored, IGNORED), bool(palette), indices, merges)


def _census(surveys: Sequence[MaskSurvey], by_index: bool, merges_transparent: bool) -> Census:
    census = Census()
    for survey in surveys:
        colours = {} if by_index else survey.palette or {}
        census.add(survey.census, colours | ({TRANSPARENT: 0} if merges_transparent else {}))
    return census


def _shared_palette(surveys: Sequence[MaskSurvey]) -> dict[int, int]:
    """The colour of each index, if the indices are what stays the same from mask to mask.

    It is empty if they are not: an editor that saves a GIF numbers the colours of each file anew.
    """
    pairs = {pair for survey in surveys for pair in (survey.palette or {}).items()}
    palette, colours = dict(pairs), {colour for _, colour in pairs}
    plain = {code for survey in surveys if survey.palette is None for code in survey.census.drawn}
    if len(colours) < max(len(survey.palette or ()) for survey in surveys):
        return palette  # The colours cannot tell the indices apart.
    is_consistent = len(pairs) == len(palette) == len(colours)
    is_grey = not any(map(is_colour, colours))
    if plain:  # Masks without a palette show which of the two is meant.
        return palette if len(plain & palette.keys()) > len(plain & colours) else {}
    return palette if is_consistent and not is_grey else {}


def _void(census: Census, classes: Collection[int], *, indices: bool) -> list[int]:
    """The codes that mark pixels without a label: among indices, 255 and those below 0."""
    marks = [
        code
        for code in census.pixels
        if code == _VOID_COLOUR or (indices and (code < 0 or code in _VOID_INDICES))
    ]
    others = set(classes) - set(marks)
    # Beside 0 alone, or beside 0 and 128, 255 is the white of a class, even in a palette.
    return marks if len(others) > 1 and others not in ({0, 127}, {0, 128}) else []


def _check_void(
    void: list[int], surveys: Sequence[MaskSurvey], names: list[str], found: list[int]
) -> None:
    """Stops if what looks like void may as well be a class."""
    marked = [set(s.census.pixels) for s in surveys if s.census.pixels.keys() & void]
    if {0, 255} in marked and all(codes <= {0, 255} for codes in marked):
        doubt = "some masks have indices, and others only 0 and 255"
    elif marked and len(names) == len(found) + len(void):
        doubt = f"there are names for {len(names)} values"
    else:
        return
    value = value_of(void[0])
    raise UserError(
        f"data.classes: {doubt}, so {value} may be a class or mark pixels without a label; give it "
        f"a class, as in data.classes={{background:0,cell:[1,{value}]}}, or set data.ignore={value}"
    )


def _brightness(code: int) -> tuple[int, int]:
    """Sorts the background first: transparent, and then from black to white."""
    return (-(2**31) if code == TRANSPARENT else int(channels_of(code).sum())), code


def _named(found: list[int], names: list[str], ignored: list[int]) -> dict[str, list[int]]:
    if not names:
        return {str(value_of(code)): [code] for code in found}
    if len(names) > len(found) and all(0 <= code < len(names) for code in found):
        return {name: [index] for index, name in enumerate(names) if index not in ignored}
    if len(names) != len(found):
        raise UserError(
            f"data.classes has {len(names)} names, and the masks have {len(found)} classes "
            f"({some(map(value_of, found), 10)}); give one name for each, list unlabelled "
            "values in data.ignore, or give each name its value as {background:0,cell:255}"
        )
    return {name: [code] for name, code in zip(names, found, strict=True)}


def _check_count(classes: Mapping[str, list[int]], census: Census) -> None:
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"data.masks: the masks have {len(classes):,} classes, past the limit of "
            f"{MAX_CLASSES}; give all objects of one class the same value"
        )
    if len(classes) < 2:
        common = (value_of(code) for code, _ in census.pixels.most_common())
        raise UserError(
            f"data.masks: a segmenter needs two classes or more, and of the masks' values "
            f"({some(common)}) {some(classes) + ' is the only one' if classes else 'none is one'}; "
            "name them as data.classes={background:0,cell:255}, and save indices as PNG, not JPEG"
        )


def _tell_colours(
    classes: Mapping[str, list[int]], census: Census, palette: dict[int, int]
) -> None:
    """Says which name went to which colour, since a user cannot know the order of colours."""
    shown = {name: palette.get(code, code) for name, (code,) in classes.items()}
    if any(map(is_colour, shown.values())):
        shares = (census.pixels[code] / census.pixels.total() for (code,) in classes.values())
        pairs = zip(shown.items(), shares, strict=True)
        listed = (f"{name} is {value_of(code)} ({share:.0%})" for (name, code), share in pairs)
        log.warning(
            f"data.classes: {some(listed, 10)}; if that is wrong, give each name its colour, "
            "as {background:white,cell:'#ff0000'}"
        )


def _refuse_twins(found: list[int], surveys: Sequence[MaskSurvey]) -> None:
    """Two tools may round one grey differently. Values that share a mask are meant to differ."""
    for one, other in pairwise(code for code in found if code != TRANSPARENT):
        is_alike = abs(np.diff(channels_of([one, other]), axis=0)).max() <= 2
        if is_alike and not any({one, other} <= survey.codes for survey in surveys):
            a, b = value_of(one), value_of(other)
            raise UserError(
                f"data.classes: some masks have {a} and others {b}, which may be one class or two; "
                f"give each class its values, as in data.classes={{background:0,cell:[{a},{b}]}}"
            )
