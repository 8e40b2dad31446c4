"""Where a detection data set keeps its photos, label files, class names and split.

Darknet keeps each label file beside its photo. Ultralytics and Roboflow keep it at the same place
below labels/ as the photo has below images/, and name the sets in a data.yaml.
"""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from holdover.data.files import (
    EXTENSIONS,
    LABEL_FILES,
    PathLike,
    composed,
    existing,
    folders_in,
    images_under,
    is_clutter,
    some,
    written_path,
)
from holdover.data.lists import read_yaml
from holdover.data.own_splits import SPLIT_OF, own_splits, sets_named, splits_of
from holdover.data.source import SPLITS, TRAIN
from holdover.errors import UserError, printable
from holdover.formats.text import natural, read_text

log = logging.getLogger(__name__)

Points = Literal["keypoints", "outline"]  # what a line with more than five numbers holds

_YAML = (".yaml", ".yml")
_LABEL_FOLDERS = ("labels", "Labels", "LABELS")
_NAME_FILES = ("classes.txt", "classes.names", "obj.names")
_NOT_PHOTOS = (*LABEL_FILES, *_YAML, ".cache", ".data", ".json", ".labels", ".npy", ".xml")
_VOC_MASKS = re.compile(r"(?i)(^|/)Segmentation(Class|Object)\w*/")
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_MOST_PLACES = 1000  # of one set in a data.yaml


class Layout(NamedTuple):
    photos: dict[str, Path]  # by their names, relative to the data set
    splits: dict[str, int]
    names: Path | None  # the data set's file of class names
    is_darknet: bool = False
    points: Points | None = None
    own_names: Mapping[str, Path | None] = {}  # the file of class names nearest to each photo

    def label_file(self, photo: Path) -> Path:
        """Where a photo's label file is, or should be."""
        beside = photo.with_suffix(".txt")
        images = next((p for p in photo.parents if p.name.lower() == "images"), None)
        places = [beside]
        if images and not self.is_darknet:
            below = beside.relative_to(images)
            places = [*(images.with_name(name) / below for name in _LABEL_FOLDERS), beside]
        spellings = (place.with_suffix(suffix) for place in places for suffix in (".txt", ".TXT"))
        return next(filter(Path.is_file, spellings), places[0])


def layout_of(path: Path, names: PathLike | None = None, *, as_stored: bool = False) -> Layout:
    """Finds the parts of a data set in YOLO's format.

    Args:
        path: Its folder, or its data.yaml.
        names: The user's file of class names, which may be a data.yaml that tells of keypoints.
        as_stored: Whether to find what a run with `data.split_version=1` found.
    """
    if path.suffix.lower() in _YAML and path.is_file():
        return _described(path, as_stored)
    if not path.is_dir():
        raise UserError(
            f"data.path: {path} is a file; give a data.yaml, a COCO file, or the photos' folder"
        )
    root = Path(os.path.normpath(path.absolute()))
    found = _file_of_names(root)
    image_folders = _image_folders(root, depth=2 if as_stored else 3)
    if (described := _yaml_in(root)) and (image_folders or not found):
        if _sets_in(read_yaml(described, "data.path"), described, as_stored):
            return _described(described, as_stored)
        found = described
    if image_folders:
        photos = {_name(f, root): f for folder in image_folders for f in _photos_in(folder)}
        layout = Layout(photos, {}, found or _names_nearby(root))
    else:
        layout = Layout(images_under(path, beside=_NOT_PHOTOS), {}, found, is_darknet=True)
    if as_stored:
        # Without its images/ part, a name such as images/val/2.jpg begins with its set.
        part = r"(?i)(^|(?<=/))images/" if image_folders else "^"
        short = {name: re.sub(part, "", name, count=1) for name in layout.photos}
        by_folder = splits_of(root, set(short.values()))
        splits = {name: by_folder[own] for name, own in short.items() if by_folder}
        return layout._replace(splits=splits, points="outline")
    own_names = _own_names(layout, root)
    files = {existing(names, "data.names") if names else None, layout.names, *own_names.values()}
    yamls = [file for file in files if file and file.suffix.lower() in _YAML]
    return layout._replace(
        splits=own_splits(root, layout.photos),
        points="keypoints" if any("kpt_shape" in read_text(file) for file in yamls) else None,
        own_names=own_names,
    )


def photos_among(files: Mapping[str, Path]) -> dict[str, Path]:
    """The images, without the masks that VOC keeps among them."""
    return {
        name: file
        for name, file in files.items()
        if file.suffix.lower() in EXTENSIONS and not _VOC_MASKS.search(name)
    }


def has_label_files(root: Path, files: Mapping[str, Path]) -> bool:
    """Whether the photos among the `files` below `root` have YOLO's label files."""
    stems = {file.stem for file in files.values() if file.suffix.lower() == ".txt"}
    photos = {file.stem for file in photos_among(files).values()}
    is_among_images = bool(_image_folders(root.absolute(), depth=0))
    return is_among_images or any(stem.lower() not in SPLIT_OF for stem in stems & photos)


def _own_names(layout: Layout, root: Path) -> dict[str, Path | None]:
    """For each photo, the file of class names that is nearest to its label file."""

    @cache
    def nearest(folder: Path) -> Path | None:
        if root not in Path(os.path.normpath(folder.absolute())).parents:
            return layout.names
        own = _yaml_in(folder) or _file_of_names(folder, "_darknet.labels", "labels.txt")
        others = [file for file in folder.glob("*.names") if not is_clutter(file.name)]
        return own or (others[0] if len(others) == 1 else nearest(folder.parent))

    return {name: nearest(layout.label_file(photo).parent) for name, photo in layout.photos.items()}


def _described(file: Path, as_stored: bool) -> Layout:
    entries = read_yaml(file, "data.path")
    root = Path(os.path.normpath(file.absolute())).parent
    if not (sets := _sets_in(entries, file, as_stored)):
        raise UserError(f"data.path: {file} needs `train`, `val` or `test`, with a folder")
    base = entries.get("path") or ""
    if not isinstance(base, str):
        raise UserError(f"data.path: {file}: `path` is not one folder; correct it")
    top = written_path(base) if as_stored else _top_folder(base, root / file.name)
    photos: dict[str, Path] = {}
    splits: dict[str, int] = {}
    for split, places in sorted(sets.items()):
        found = (_photos_at(place, split, top, root / file.name, as_stored) for place in places)
        own = {_name(photo, root): photo for at_place in found for photo in at_place}
        repeated = own.keys() & photos.keys()
        # A set that took all the photos of an earlier one is only a stand-in, as in `val: train`.
        if as_stored or {splits[name] for name in photos.keys() - repeated} != {*splits.values()}:
            own = {name: photo for name, photo in own.items() if name not in repeated}
        for name in sorted(own, key=natural):
            photos[name], splits[name] = own[name], split
        if repeated:
            log.warning(
                f"{file}: {len(repeated):,} photos of `{SPLITS[split]}` are also in an earlier "
                f"set, and count only in `{SPLITS[splits[min(repeated)]]}`"
            )
    if not photos:
        raise UserError(f"data.path: none of the folders that {file} names holds a photo")
    names = file if "names" in entries else _file_of_names(root)
    layout = Layout(photos, splits, names, points="keypoints" if "kpt_shape" in entries else None)
    if as_stored:
        return layout._replace(points=layout.points or "outline")
    return layout._replace(own_names=_own_names(layout, root))


def _top_folder(base: str, file: Path) -> Path:
    """The folder that a data.yaml's `path` means."""
    path, folder = written_path("" if base in _NULLS else base), file.parent
    found = _existing([folder / path, *_through(folder, path)])
    if not (found and found.is_dir()):
        raise UserError(
            f"data.path: {file}: `path` is {printable(base)}, which is no folder; correct it, or "
            f"delete that line if the sets lie in {folder}"
        )
    return found


def _through(folder: Path, path: Path) -> list[Path]:
    """What a path from elsewhere means in `folder`, if it passes through one of that name."""
    parts = path.parts
    return [folder.joinpath(*parts[i + 1 :]) for i, part in enumerate(parts) if part == folder.name]


def _sets_in(entries: Any, file: Path, as_stored: bool) -> dict[int, list[str]]:
    """The places of each set's photos: one, or a list."""
    entries = entries if isinstance(entries, dict) else {}
    if as_stored:
        named = {key: SPLIT_OF[key.lower()] for key in entries if key.lower() in SPLIT_OF}
    else:
        named = sets_named(entries, only_plain=True)
        # CVAT writes a key and a list for each subset, whatever its name.
        if others := [key for key in entries if key not in named and entries[key] == f"{key}.txt"]:
            raise UserError(
                f"data.path: {file}: `{printable(others[0])}` is not train, val or test; "
                "list its file under one of those keys, or delete that line"
            )
    sets: dict[int, list[str]] = {}
    for key, split in named.items():
        value = entries[key]
        places = value if isinstance(value, list) else [value]
        if len(places) > _MOST_PLACES or not all(isinstance(place, str) for place in places):
            raise UserError(
                f"data.path: {file}: `{key}` must be one path, or a list of paths with no lists "
                f"inside it, up to the limit of {_MOST_PLACES:,}"
            )
        if places := [p for p in dict.fromkeys(places) if p not in _NULLS]:
            sets.setdefault(split, []).extend(places)
    return sets


def _photos_at(place: str, split: int, top: Path, file: Path, as_stored: bool) -> list[Path]:
    """A place is a folder, or a text file with one photo on each line."""
    path, folder = written_path(place), file.parent
    is_roboflows = path.parts[:1] == ("..",)  # It writes ../train/images for a folder beside it.
    readings = [folder.joinpath(top, *path.parts[1:])] * is_roboflows + [folder / top / path]
    readings += _through(folder, path)
    found = _existing(_readings(path, folder, top) if as_stored else readings)
    if found is None or (found.is_dir() and not any(found.iterdir())):
        missing = f"{file}: `{SPLITS[split]}` is {printable(place)}, which is missing or empty"
        if split == TRAIN or not (found or is_roboflows or as_stored):
            raise UserError(
                f"data.path: {missing}; give its path from {os.path.normpath(folder / top)}"
                + ", or delete that line" * (split != TRAIN)
            )
        log.warning(f"{missing}, so it is passed over")  # Roboflow names sets that it leaves out.
        return []
    if found.is_dir():
        inner = [p for p in found.iterdir() if p.name.lower() == "images" and p.is_dir()]
        return _photos_in(inner[0] if inner else found)
    lines = filter(None, map(str.strip, read_text(found, "data.path").splitlines()))
    photos = {
        line: _existing(_readings(written_path(line), found.parent, Path()))
        or _existing(_readings(written_path(line), folder, top))
        for line in lines
    }
    if lost := [line for line, photo in photos.items() if photo is None]:
        raise UserError(f"data.path: {found} lists photos that do not exist: {some(lost, 3)}")
    return list(filter(None, photos.values()))


def _existing(paths: Iterable[Path]) -> Path | None:
    return next(filter(os.path.exists, (Path(os.path.normpath(path)) for path in paths)), None)


def _readings(path: Path, folder: Path, top: Path) -> Iterable[Path]:
    """What a line of a list in `folder` may mean, from the likeliest."""
    if path.parts[:1] == ("..",):
        yield folder.joinpath(*path.parts[1:])
    yield folder / top / path
    yield folder / path
    # Darknet's and CVAT's lists start from the program's folder, so only the path's end is right.
    # Ever shorter ends are tried, but not a bare images/, which could belong to another set.
    parts = (top / path).parts
    for start in range(1, len(parts) - (parts[-1:] == ("images",))):
        yield folder.joinpath(*parts[start:])


def _image_folders(root: Path, depth: int) -> list[Path]:
    """Each images/ with a labels/ beside it: down to `depth` below `root`, or round `root`."""

    def is_paired(folder: Path) -> bool:
        return folder.name.lower() == "images" and any(
            other.name.lower() == "labels" for other in folders_in(folder.parent)
        )

    if is_paired(root) or is_paired(root.parent):
        return [root]
    found: list[Path] = []
    level = [root]
    for _ in range(depth):
        level = [inner for folder in level for inner in folders_in(folder)]
        found += filter(is_paired, level)
    return found


def _photos_in(folder: Path) -> list[Path]:
    return list(images_under(folder, beside=_NOT_PHOTOS).values())


def _name(photo: Path, root: Path) -> str:
    return composed(Path(os.path.relpath(photo, root)).as_posix())


def _file_of_names(folder: Path, *others: str) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in (*_NAME_FILES, *others))), None)


def _names_nearby(root: Path) -> Path | None:
    """A file of class names: in labels/, where labelImg writes it, or above one set's folder."""
    among = (root / "labels", root / "labels" / "train", root / "train" / "labels")
    if inside := next(filter(None, map(_file_of_names, among)), None):
        return inside
    for folder in root, root.parent:
        if folder.name.lower() not in (*SPLIT_OF, "images"):
            break
        if found := _yaml_in(folder.parent) or _file_of_names(folder.parent):
            return found
    return None


def _yaml_in(folder: Path) -> Path | None:
    """data.yaml, or else the only file in YAML that names classes."""
    files = sorted(
        p for p in folder.glob("*") if p.suffix.lower() in _YAML and not is_clutter(p.name)
    )
    usual = [file for file in files if file.stem.lower() == "data"]
    found = usual or [f for f in files if re.search(r"(?m)^names\s*:", read_text(f, "data.path"))]
    if len(found) > 1:
        raise UserError(
            f"data.path: {folder} holds {some(f.name for f in found)}; give the one that you mean"
        )
    return found[0] if found else None
