"""Where a detection data set keeps its photos, label files, class names and split.

Darknet keeps each label file beside its photo. Ultralytics and Roboflow keep it at the same place
below labels/ as the photo has below images/, and name the sets in a data.yaml.
"""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from holdover.data.files import LABEL_FILES, composed, images_under, is_clutter, some
from holdover.data.folders import SPLIT_OF, splits_of
from holdover.data.names import read_yaml
from holdover.data.source import SPLITS, TRAIN
from holdover.errors import UserError
from holdover.formats.order import natural
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

_YAML = (".yaml", ".yml")
_LABEL_FOLDERS = ("labels", "Labels", "LABELS")
_NAME_FILES = ("classes.txt", "classes.names", "obj.names")
_SET_LISTS = ("valid.txt", "val.txt", "test.txt")
_NOT_PHOTOS = (*LABEL_FILES, *_YAML, ".cache", ".npy")  # Ultralytics leaves the last two.


class Layout(NamedTuple):
    photos: dict[str, Path]  # by their names, relative to the data set
    splits: dict[str, int]
    names: Path | None  # the file of class names
    is_darknet: bool = False
    has_keypoints: bool = False  # whether keypoints follow each box on its line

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


def names_among(photos: Iterable[Path]) -> Path | None:
    """A file of class names in a folder of photos, where labelImg and Roboflow leave one."""
    folders = dict.fromkeys(photo.parent for photo in photos)
    files = (folder / name for folder in folders for name in (*_NAME_FILES, "_darknet.labels"))
    return next(filter(Path.is_file, files), None)


def layout_of(path: Path) -> Layout:
    """`path` is a data set's folder, or its data.yaml."""
    if path.suffix.lower() in _YAML and path.is_file():
        return _described(path)
    if not path.is_dir():
        raise UserError(f"data.path: {path} is a file; give a data.yaml, or the photos' folder")
    root = Path(os.path.normpath(path.absolute()))
    names = _file_of_names(root)
    image_folders = _image_folders(root)
    if (described := _yaml_in(root)) and (image_folders or not names):
        if _sets_in(read_yaml(described, "data.path")):
            return _described(described)
        names = described
    if not image_folders:
        photos = images_under(path, beside=_NOT_PHOTOS)
        splits = splits_of(path, photos)
        if not splits and (lists := [name for name in _SET_LISTS if (root / name).is_file()]):
            log.warning(
                f"{root / lists[0]} is not read, so the split is drawn anew; to keep it, give "
                "data.path a data.yaml with `train: train.txt`, `val: valid.txt` and `names`"
            )
        return Layout(photos, splits, names, is_darknet=True)
    photos = {_name(f, root): f for folder in image_folders for f in _photos_in(folder)}
    # Without its images/ part, each name begins with its set: train/images/1.jpg, images/val/2.jpg.
    short = {name: re.sub(r"(?i)(^|(?<=/))images/", "", name, count=1) for name in photos}
    by_folder = splits_of(root, short.values())
    splits = {name: by_folder.get(short[name], TRAIN) for name in photos}
    return Layout(photos, splits, names or _names_nearby(root))


def _described(file: Path) -> Layout:
    entries = read_yaml(file, "data.path")
    root = Path(os.path.normpath(file.absolute())).parent
    if not (sets := _sets_in(entries)):
        raise UserError(f"data.path: {file} needs `train`, `val` or `test`, with a folder")
    photos: dict[str, Path] = {}
    splits = {}
    for split, places in sorted(sets.items()):
        found = [p for place in places for p in _photos_at(place, split, entries, root / file.name)]
        named = {_name(photo, root): photo for photo in found}
        if repeated := [name for name in named if name in photos]:
            log.warning(
                f"{file}: {len(repeated):,} photos of `{SPLITS[split]}` are also in an earlier "
                f"set, and stay only in that one: {some(repeated, 3)}"
            )
        for name in sorted(named.keys() - photos.keys(), key=natural):
            photos[name], splits[name] = named[name], split
    if not photos:
        raise UserError(f"data.path: none of the folders that {file} names holds a photo")
    names = file if "names" in entries else _file_of_names(root)
    return Layout(photos, splits, names, has_keypoints="kpt_shape" in entries)


def _sets_in(entries: Any) -> dict[int, list[str]]:
    """The places of each set's photos: one, or a list."""
    sets: dict[int, list[str]] = {}
    for key, value in entries.items() if isinstance(entries, dict) else ():
        if (split := SPLIT_OF.get(key.lower())) is not None:
            places = value if isinstance(value, list) else [value]
            if places := [str(p) for p in places if p not in ("", "~", "null", "None")]:
                sets.setdefault(split, []).extend(places)
    return sets


def _photos_at(place: str, split: int, entries: dict[str, Any], file: Path) -> list[Path]:
    """A place is a folder, or a text file with one photo on each line."""
    base = str(entries.get("path") or "")
    found = _located(place, file.parent, base)
    if found is None or (found.is_dir() and not any(found.iterdir())):
        missing = f"{file}: `{SPLITS[split]}` is {place}, which is missing or empty"
        if split == TRAIN:
            raise UserError(f"data.path: {missing}; give its path from {file.parent}")
        log.warning(f"{missing}, so it is passed over")  # Roboflow names sets that it leaves out.
        return []
    if found.is_dir():
        inner = [p for p in found.iterdir() if p.name.lower() == "images" and p.is_dir()]
        return _photos_in(inner[0] if inner else found)
    lines = filter(None, map(str.strip, read_text(found, "data.path").splitlines()))
    photos = {
        line: _located(line, found.parent) or _located(line, file.parent, base) for line in lines
    }
    if lost := [line for line, photo in photos.items() if photo is None]:
        raise UserError(f"data.path: {found} lists photos that do not exist: {some(lost, 3)}")
    return list(filter(None, photos.values()))


def _located(written: str, folder: Path, base: str = "") -> Path | None:
    candidates = (Path(os.path.normpath(path)) for path in _readings(written, folder, base))
    return next(filter(os.path.exists, candidates), None)


def _readings(written: str, folder: Path, base: str) -> Iterator[Path]:
    """What a path in a file in `folder` may mean, from the likeliest."""
    path, top = (Path(os.path.expanduser(p.replace("\\", "/"))) for p in (written, base))  # noqa: PTH111 (never raises)
    if path.parts[:1] == ("..",):  # Roboflow writes ../train/images for a folder beside the file.
        yield folder.joinpath(*path.parts[1:])
    yield folder / top / path
    yield folder / path
    # If the data set was moved or comes from another machine, only the path's end is still right.
    # Ever shorter ends are tried, but not a bare images/, which could belong to another set.
    parts = (top / path).parts
    for start in range(1, len(parts) - (parts[-1:] == ("images",))):
        yield folder.joinpath(*parts[start:])


def _image_folders(root: Path) -> list[Path]:
    """Each images/ with a labels/ beside it: in `root` or its folders, or around `root` itself."""

    def is_paired(folder: Path) -> bool:
        return folder.name.lower() == "images" and any(
            other.name.lower() == "labels" for other in _folders_in(folder.parent)
        )

    if is_paired(root) or is_paired(root.parent):
        return [root]
    below = [*_folders_in(root), *(f for top in _folders_in(root) for f in _folders_in(top))]
    return list(filter(is_paired, below))


def _folders_in(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("*/") if path.is_dir() and not is_clutter(path.name))
    return sorted(found, key=lambda path: natural(path.name))


def _photos_in(folder: Path) -> list[Path]:
    return list(images_under(folder, beside=_NOT_PHOTOS).values())


def _name(photo: Path, root: Path) -> str:
    return composed(Path(os.path.relpath(photo, root)).as_posix())


def _file_of_names(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in _NAME_FILES)), None)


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
