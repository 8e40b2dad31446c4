"""Telling masks from photos, and finding each photo's mask by its name."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain, combinations, takewhile
from pathlib import Path

import numpy as np

from holdover.data.files import (
    EXTENSIONS,
    images_under,
    refuse,
    shared_length,
    some,
    unpadded,
    with_extension,
    words_of,
)
from holdover.data.images import open_image
from holdover.data.own_splits import SPLIT_OF, own_splits, splits_of
from holdover.data.source import TEST, UNUSED
from holdover.errors import UserError

log = logging.getLogger(__name__)

Files = dict[str, Path]  # by their names relative to the folder that was searched

_MASK_WORDS = re.compile(
    "(mask|label|annotation|seg|segmentation|trimap)s?|gt|ground|truth|groundtruth|ann|anno"
)
_PHOTO_WORDS = re.compile("(image|img|photo|picture|input)s?")
_NOTES = (".txt", ".names", ".csv", ".json", ".xml", ".yaml", ".yml", ".md", "license", "readme")
_FILES_COMPARED = 8
_NAME_BOTH = "point data.path at the photos and data.masks at the masks"


def find_pairs(
    root: Path, mask_root: Path | None, extension: str | None, suffix: str | None, as_stored: bool
) -> tuple[Files, Files, dict[str, int]]:
    """The photos, their masks under the same names, and their sets. Each must have one mask.

    Args:
        root: The folder of the photos.
        mask_root: The folder of the masks, or None if they lie anywhere below `root`.
        extension: That of the photos, where other images share their names.
        suffix: What the name of every mask ends in, with or without its extension.
        as_stored: Whether to pass over lists of sets, as a run with `split_version=1` did.
    """
    files = _without_instances(images_under(root, beside=_NOTES))
    if mask_root is None or mask_root.resolve() == root.resolve():
        photos, masks = _told_apart(files, extension, suffix)
    else:
        photos, masks = _in_own_folder(files, root, mask_root, extension, suffix)
    if not (photos and masks):
        raise UserError(
            f"data.masks: cannot tell masks from photos in {mask_root or root} ({some(files, 3)}); "
            f"{_NAME_BOTH} or their COCO file, or set data.suffix to what the masks' names end in"
        )
    found = _best_match(photos, masks, suffix)
    splits = (
        _stored_splits(root, photos) if as_stored else own_splits(root, photos, task="Segmentation")
    )
    photos = _without_unlabelled_test_set(root, photos, splits, found)
    photos = {name: file for name, file in photos.items() if splits.get(name) != UNUSED}
    _refuse_unpaired(photos, masks, found)
    if unused := sorted(masks.keys() - set(chain(*found.values()))):
        log.warning(f"these masks have no photo, and go unused: {some(unused)}")
    return photos, {name: masks[found[name][0]] for name in photos}, splits


def has_mask_pictures(images: Files, extension: str | None) -> bool:
    photos, masks = _told_apart(_without_instances(images), extension, None)
    return bool(photos and masks) and any(_best_match(photos, masks, None).values())


def _stored_splits(root: Path, names: Collection[str]) -> dict[str, int]:
    """As `splits_of`, but train_images/, and train/ in a folder of all photos, count too."""
    folders = {name: _folders(name) for name in names}
    outer = [list(takewhile(lambda f: f not in SPLIT_OF, own)) for own in folders.values()]
    above = shared_length(outer)
    plain = {
        name: "/".join([*own[above:], name.rpartition("/")[2]]) for name, own in folders.items()
    }
    splits = splits_of(root, set(plain.values()))
    return {name: splits[plain[name]] for name in names if splits}


def _without_instances(files: Files) -> Files:
    """Beside the masks of classes, VOC and CVAT keep masks that number each object."""
    if not any("SegmentationClass/" in name for name in files):
        return files
    return {name: file for name, file in files.items() if "SegmentationObject/" not in name}


def _in_own_folder(
    files: Files, root: Path, mask_root: Path, extension: str | None, suffix: str | None
) -> tuple[Files, Files]:
    if not mask_root.is_dir():
        raise UserError(f"data.masks: {mask_root} is a file; give the folder that holds the masks")
    masks = _ending_in(images_under(mask_root, beside=_NOTES), suffix)
    if mask_root.resolve() in root.resolve().parents:
        masks = _outside(masks, mask_root, root)
    else:
        files = _outside(files, root, mask_root)
    photos = with_extension(files, extension)
    if others := _flatter_namesakes(photos):
        log.warning(f"{root}: these look like masks, and are not used as photos: {some(others)}")
    return _without(photos, others), masks


def _outside(files: Files, root: Path, folder: Path) -> Files:
    prefix = Path(os.path.relpath(folder.resolve(), root.resolve()))
    return {
        name: file for name, file in files.items() if prefix not in file.relative_to(root).parents
    }


def _told_apart(files: Files, extension: str | None, suffix: str | None) -> tuple[Files, Files]:
    """Masks are known by `suffix`, by a word such as mask in their paths, or by their looks."""
    if suffix:
        masks = _ending_in(files, suffix)
        return with_extension(_without(files, masks), extension), masks
    words = {name: sum(bool(_MASK_WORDS.fullmatch(w)) for w in words_of(name)) for name in files}
    fewest = min(words.values())
    masks = {name: file for name, file in files.items() if words[name] > fewest}
    rest = _without(files, masks)
    if extension:
        photos = with_extension(rest, extension)
        return photos, masks or _without(rest, photos)
    masks |= _flatter_namesakes(rest)
    return _without(files, masks), masks


def _ending_in(files: Files, suffix: str | None) -> Files:
    ending = (suffix or "").casefold()
    found = {
        name: file
        for name, file in files.items()
        if name.casefold().endswith(ending) or _stem(name).casefold().endswith(ending)
    }
    if not found:
        raise UserError(f"data.suffix: no file's name ends in {suffix}; found {some(files, 3)}")
    return found


def _without(files: Files, others: Collection[str]) -> Files:
    return {name: file for name, file in files.items() if name not in others}


def _flatter_namesakes(files: Files) -> Files:
    """The masks among files that differ only in extension.

    For each two extensions, a few pairs of files show which of the two has the flatter pictures.
    """
    namesakes: dict[str, dict[str, str]] = {}
    for name, file in files.items():
        namesakes.setdefault(_stem(name).casefold(), {})[file.suffix.lower()] = name
    pairs: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for names in namesakes.values():
        for one, other in combinations(sorted(names), 2):
            pairs.setdefault((one, other), []).append((names[one], names[other]))
    masks: dict[str, Path] = {}
    photo_extensions = set()
    for extensions, alike in pairs.items():
        sample = alike[:: -(-len(alike) // _FILES_COMPARED)]
        flatness = np.mean([[_flatness(files[name]) for name in pair] for pair in sample], axis=0)
        flatter = int(flatness.argmax())
        masks |= {pair[flatter]: files[pair[flatter]] for pair in alike}
        photo_extensions.add(extensions[1 - flatter])
    # A file without a namesake is a mask too, if no photo has its extension.
    mask_extensions = {file.suffix.lower() for file in masks.values()} - photo_extensions
    return masks | {n: file for n, file in files.items() if file.suffix.lower() in mask_extensions}


def _flatness(file: Path) -> float:
    """The fraction of pixels that equal their left neighbour, which is near 1 in a mask."""
    with suppress(UserError):  # If the file turns out to be needed, decoding will name it.
        pixels = open_image(file)
        return float((pixels == np.roll(pixels, 1, axis=1)).all(-1).mean())
    return 0.5


def _best_match(photos: Files, masks: Files, suffix: str | None) -> dict[str, list[str]]:
    """Each photo's possible masks, by the strictest rule of those that pair most photos."""

    def match(keys: tuple[Mapping[str, object], Mapping[str, object]]) -> dict[str, list[str]]:
        by_key: dict[object, list[str]] = {}
        for name, key in keys[1].items():
            by_key.setdefault(key, []).append(name)
        return {name: by_key.get(key, []) for name, key in keys[0].items()}

    def successes(found: dict[str, list[str]]) -> tuple[int, int]:
        """How many masks are some photo's only match, and how many photos have any match."""
        paired = {names[0] for names in found.values() if len(names) == 1}
        return len(paired), sum(map(bool, found.values()))

    return max(map(match, _keys(photos, masks, suffix)), key=successes)


def _keys(photos: Files, masks: Files, suffix: str | None) -> Iterator[tuple[dict, dict]]:
    """Ever looser spellings of the photos' and the masks' names, on which a pair may agree."""
    ending = re.compile(re.escape(_stem(suffix or "")) + "$", re.IGNORECASE)
    stems = (
        {name: _stem(name.rpartition("/")[2]) for name in photos},
        {name: ending.sub("", _stem(name.rpartition("/")[2])) for name in masks},
    )
    spellings: list[Callable[[dict[str, str]], dict[str, str]]] = [
        lambda stems: stems,
        lambda stems: {name: _joined(_telling(stem)) for name, stem in stems.items()},
        lambda stems: {name: unpadded(_joined(_telling(stem))) for name, stem in stems.items()},
        _without_shared_ending,
    ]
    places = _places(photos), _places(masks)
    # Folders must agree, so that a/1 never gets the mask of b/1, unless one side has no folders.
    is_flat = not all(any(side.values()) for side in places)
    for spell in spellings:
        ours, theirs = (
            {name: (() if is_flat else place[name], key) for name, key in spell(side).items()}
            for side, place in zip(stems, places, strict=True)
        )
        yield ours, theirs


def _without_shared_ending(stems: dict[str, str]) -> dict[str, str]:
    """This pairs 21_training with 21_manual1, and scene_leftImg8bit with scene_gtFine_labelIds."""
    words = {name: words_of(stem) for name, stem in stems.items()}
    shared = shared_length([own[:0:-1] for own in words.values()])
    return {name: unpadded(_joined(own[: len(own) - shared])) for name, own in words.items()}


def _places(files: Files) -> dict[str, tuple[str, ...]]:
    """The folders of each file, below those that all of them share."""
    folders = {name: _folders(name) for name in files}
    shared = shared_length(list(folders.values()))
    return {name: tuple(own[shared:]) for name, own in folders.items()}


def _folders(name: str) -> list[str]:
    keys = (_joined(_telling(folder)) for folder in name.split("/")[:-1])
    return [key for key in keys if key]


def _stem(name: str) -> str:
    """The name without its image extensions, of which a mask such as 7.jpg.png has two."""
    stem, dot, extension = name.rpartition(".")
    return _stem(stem) if dot + extension.lower() in EXTENSIONS else name


def _telling(text: str) -> list[str]:
    """The words of a name, without those that only say whether it is a photo or a mask."""
    return [
        w for w in words_of(text) if not (_MASK_WORDS.fullmatch(w) or _PHOTO_WORDS.fullmatch(w))
    ]


def _joined(words: list[str]) -> str:
    """Joins words with no separator but after a number, so that 1_12 still differs from 11_2."""
    return "".join(word + "." * word.isdigit() for word in words)


def _without_unlabelled_test_set(
    root: Path, photos: Files, splits: Mapping[str, int], found: dict[str, list[str]]
) -> Files:
    test = {name for name, split in splits.items() if split == TEST}
    if not test or any(found[name] for name in test):
        return photos
    log.warning(f"{root}: the test set has no masks, so its {len(test)} photos go unused")
    return _without(photos, test)


def _refuse_unpaired(photos: Files, masks: Files, found: dict[str, list[str]]) -> None:
    if not any(found.values()):
        raise UserError(
            f"data.masks: no mask ({some(masks, 3)}) is named after a photo ({some(photos, 3)}); "
            "give each its photo's name, with or without a suffix such as _mask"
        )
    owners = Counter(found[name][0] for name in photos if len(found[name]) == 1)
    faults = []
    for name, file in photos.items():
        if not found[name]:
            faults.append(f"{file} has no mask")
        elif len(found[name]) > 1:
            is_one_folder = len({masks[mask].parent for mask in found[name]}) == 1
            way_out = "set data.suffix" if is_one_folder else _NAME_BOTH
            faults.append(f"{file} has several masks, {some(found[name], 3)} ({way_out})")
        elif owners[mask := found[name][0]] > 1:
            faults.append(f"{file} shares the mask {mask} with another photo (set data.extension)")
    refuse(faults)
