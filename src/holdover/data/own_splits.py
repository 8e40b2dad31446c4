"""A data set's own split, however its folders, files or cells spell the names of the sets."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import and_
from pathlib import Path, PurePosixPath

from holdover.data.files import (
    composed,
    folders_in,
    is_clutter,
    shared_length,
    some,
    words_of,
    written_path,
)
from holdover.data.matching import Index, closest
from holdover.data.source import SPLITS, TEST, TRAIN, UNUSED, VAL
from holdover.errors import UserError, printable
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

Lists = dict[int, list[Path]]  # the files that list each set's images

SPLIT_OF = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
# Each of these is the test set, unless there is another. Then it is for validation.
_SECOND_TESTS = {"eval", "evaluation", "holdout", "heldout"}
# CVAT puts the photos that nobody gave a set into `default`.
_SET_WORDS = SPLIT_OF | {"default": TRAIN, "dev": VAL} | dict.fromkeys(_SECOND_TESTS, TEST)
_PLAIN_WORDS = re.compile(
    r"(set|list|split|image|img|photo|file|filename|id|label|annotation|instance|input)s?"
    r"|data|dataset|mini|public|private|v|\d+"
)
_GLUED_WORDS = re.compile(
    rf"(mini|public|private)?({'|'.join(_SET_WORDS)})(val|{_PLAIN_WORDS.pattern})?"
)
_LIST_FOLDERS = re.compile(r"(?i)(split|list|set|annotation)s?|meta(data)?")
_MOST_BYTES = 10**8  # That is room for two million lines.
_PHOTO_FOLDERS = ("images", "jpegimages", "obj")


def sets_named(siblings: Iterable[str], *, only_plain: bool = False) -> dict[str, int]:
    """The set of each sibling that names one, by the words in which the siblings differ.

    A plain name, such as val2017, says no more than its set. Any other needs a counterpart, as
    seg_train has in seg_test, unless all the siblings speak of sets. So blood_test is no set.
    """
    words = {name: Counter(_words(name)) for name in siblings}
    shared = reduce(and_, words.values()) if len(words) > 1 else Counter()
    sets, topics, is_second = {}, {}, {}
    for name, every in words.items():
        own = every - shared
        if meant := {_SET_WORDS[word] for word in own if word in _SET_WORDS}:
            # The validation set is cut from trainval, and COCO's test-dev is a test set.
            sets[name] = TEST if TEST in meant else min(meant)
            topics[name] = frozenset(w for w in own if not (w in _SET_WORDS or _is_plain(w)))
            is_second[name] = bool(own.keys() & {*_SECOND_TESTS, "public"})
    pairs = {(topics[name], split) for name, split in sets.items()}
    counterparts = Counter(topic for topic, _ in pairs)
    is_whole = len(sets) == len(words) and TRAIN in sets.values() and len(set(sets.values())) > 1
    sets = {
        name: split
        for name, split in sets.items()
        if not topics[name] or (not only_plain and (is_whole or counterparts[topics[name]] > 1))
    }
    if any(split == TEST and not is_second[name] for name, split in sets.items()):
        sets |= {name: VAL for name, split in sets.items() if split == TEST and is_second[name]}
    return sets


def names_a_set(name: str) -> bool:
    return bool(sets_named([name]))


def _words(name: str) -> Iterator[str]:
    """A name's words, with those such as trainset and minival taken apart."""
    for word in words_of(re.sub(r"(?i)(hold|held)[-_ ]?out", r"\1out", name)):
        glued = _GLUED_WORDS.fullmatch(word)
        yield from filter(None, glued.group(1, 2, 3)) if glued else [word]


def _is_plain(word: str) -> bool:
    return bool(_PLAIN_WORDS.fullmatch(word))


def _is_split(sets: Collection[int | None]) -> bool:
    """Alone, train or valid may well be a class."""
    return TEST in sets or (TRAIN in sets and VAL in sets)


def folder_splits(
    root: Path, names: Collection[str], classes: Collection[str] = ()
) -> dict[str, int]:
    """Each file's set by the folders in its path, or nothing if they do not divide the files.

    Args:
        root: The folder that the names are relative to.
        names: The files.
        classes: Folders are no sets if they and all their siblings have these names.
    """
    splits = _by_folder({name: name.split("/")[:-1] for name in names}, set(classes))
    found = {splits.get(name) for name in names}
    if len(found) < 2 or not _is_split(found):
        return {}
    if strays := [name for name in names if name not in splits]:
        raise UserError(
            f"{root} has sets of its own, and files outside train, val and test: "
            f"{some(strays, 3)}; put them under the name of a set, or move them out of data.path"
        )
    return splits


def _by_folder(folders: Mapping[str, Sequence[str]], classes: set[str]) -> dict[str, int]:
    """The outermost folder that names a set decides, unless it holds all the files."""
    below: dict[str, dict[str, Sequence[str]]] = {}
    for name, own in folders.items():
        if own:
            below.setdefault(own[0], {})[name] = own[1:]
    loose = [name for name, own in folders.items() if not own]
    sets = {} if below.keys() <= classes else sets_named(below)
    if len(sets) < len(below) and not _is_split(sets.values()):
        sets = {}
    splits = dict.fromkeys(loose, TRAIN) if sets and TRAIN not in sets.values() else {}
    for folder, inner in below.items():
        is_alone = len(inner) == len(folders)
        deeper = _by_folder(inner, classes) if is_alone or folder not in sets else {}
        if folder in sets and not _is_split(set(deeper.values())):
            deeper = dict.fromkeys(inner, sets[folder])
        splits |= deeper
    return splits


def splits_of(root: Path, names: Collection[str]) -> dict[str, int]:
    """Each file's set by a top folder of the exact name, as `data.split_version=1` finds it."""
    tops = {name: name.partition("/")[0] for name in names}
    splits = {name: SPLIT_OF[top.lower()] for name, top in tops.items() if top.lower() in SPLIT_OF}
    if len(splits) == len(names) and TRAIN not in splits.values():
        raise UserError(f"{root} has {some(dict.fromkeys(tops.values()))}, but no train folder")
    if TRAIN not in splits.values():
        return {}
    if strays := [name for name in names if name not in splits]:
        # Beside airplane/ and truck/, a train/ with no folders of its own is a class.
        if all(name.count("/") == 1 and split == TRAIN for name, split in splits.items()):
            return {}
        raise UserError(
            f"{root} has a train folder, and images outside train, val and test: "
            f"{some(strays)}; move them in, or out of data.path"
        )
    return splits


def own_splits(
    root: Path,
    names: Collection[str],
    known: Mapping[str, int] | None = None,
    *,
    images: Collection[str] | None = None,
    task: str = "Main",
) -> dict[str, int]:
    """Each image's set, by its folders and by the data's lists, or nothing if it has no split.

    An image on several lists stays in the set that is furthest from training. One on no list is
    for training, unless a list says which those are.

    Args:
        root: The folder that the names are relative to.
        names: The images that are used.
        known: The sets that the caller has found, which take the place of the folders.
        images: All that a list may name, if there are more than `names`.
        task: The folder of VOC's ImageSets whose lists apply.
    """
    splits = dict(folder_splits(root, names) if known is None else known)
    root = Path(os.path.normpath(root.absolute()))
    listed = _listed_sets(root, images or names, task, passed=set(splits.values()) - {TRAIN})
    if not listed:
        return splits
    rest = UNUSED if TRAIN in listed.values() else TRAIN
    found = {name: listed.get(name, rest) for name in names if splits.get(name, TRAIN) == TRAIN}
    if TRAIN not in found.values():
        return splits  # Darknet needs a valid.txt, so people without that set copy train.txt.
    if unlisted := [name for name, split in found.items() if split == UNUSED]:
        log.warning(f"these images are on no list of a set, and go unused: {some(unlisted, 3)}")
    return splits | found


def _listed_sets(
    root: Path, images: Collection[str], task: str, passed: Collection[int]
) -> dict[str, int]:
    """The set of each listed image, from the first place that has lists of held-out ones."""
    stems, index = {PurePosixPath(name).stem for name in images}, cache(lambda: Index(images))
    for folders, is_sure in _places(root, task):
        listed: dict[str, int] = {}
        for folder in folders:
            lists = {s: own for s, own in _lists_in(folder, stems).items() if s not in passed}
            if lists.keys() <= {TRAIN} and len(folders) == 1:
                continue
            own = _read_lists(lists, index(), root, is_sure) if lists else {}
            if torn := [name for name, split in own.items() if listed.get(name, split) != split]:
                raise UserError(
                    f"the lists in {folder} and in another folder put {torn[0]} into different "
                    f"sets; copy those that you mean into {root}"
                )
            listed |= own
        if set(listed.values()) - {TRAIN}:
            return listed
    return {}


def _places(root: Path, task: str) -> Iterator[tuple[list[Path], bool]]:
    """Folders that may hold lists, and whether a train.txt there must be about these images."""
    is_part = root.name.lower() in _PHOTO_FOLDERS
    top, inner = root.parent if is_part else root, folders_in(root)
    image_sets = [sets for depth in range(3) for sets in top.glob("*/" * depth + "ImageSets")]
    yield [sets / task if (sets / task).is_dir() else sets for sets in image_sets], True
    yield [root], True
    yield [folder for folder in inner if folder.name.lower() != "labels"], False
    # Lists beside one set, or beside a whole data set, are about other images.
    if not (names_a_set(root.name) or any(f.name.lower() in _PHOTO_FOLDERS for f in inner)):
        yield [root.parent], is_part
        yield [f for f in folders_in(root.parent) if _LIST_FOLDERS.fullmatch(f.name)], False


def has_lists(folder: Path) -> bool:
    return bool(_lists_in(folder, ()))


def _lists_in(folder: Path, stems: Collection[str]) -> Lists:
    """The lists that Darknet's obj.data names, or else the plainest of each set's name."""
    # Beside test.jpg, test.txt holds that photo's boxes.
    texts = {file.stem: file for file in _files_in(folder, "txt") if file.stem not in stems}
    sets, lists = sets_named(texts), {}
    for split in set(sets.values()):
        # This prefers train.txt to trainval.txt, and both to VOC's cat_train.txt.
        lengths = {
            stem: (len(words_of(stem)), len(list(_words(stem))))
            for stem in sets
            if sets[stem] == split
        }
        fewest = min(lengths.values())
        lists[split] = [texts[stem] for stem, length in lengths.items() if length == fewest]
    for file in _files_in(folder, "data"):
        lists |= _named_by_darknet(file, lists)
    return lists


def _files_in(folder: Path, extension: str) -> list[Path]:
    found = folder.glob("*." + "".join(f"[{letter}{letter.upper()}]" for letter in extension))
    return sorted(f for f in found if not is_clutter(f.name) and f.is_file())


def _named_by_darknet(file: Path, known: Lists) -> Lists:
    entries = (line.partition("=") for line in _lines(file, is_sure=False))
    paths = {key.strip(): file.parent / written_path(path).name for key, _, path in entries}
    return {
        split: [paths[key]]
        for key, split in sets_named(paths, only_plain=True).items()
        if os.path.isfile(paths[key]) and all(paths[key] not in own for own in known.values())  # noqa: PTH113 (never raises)
    }


def _read_lists(lists: Lists, index: Index, root: Path, is_sure: bool) -> dict[str, int]:
    listed: dict[str, int] = {}
    for split, files in sorted(lists.items()):
        # A file such as test_log.txt may be no list at all.
        names = {f: _listed(f, index, root, is_sure and f.stem.lower() in SPLIT_OF) for f in files}
        rivals = [file for file in files if names[file] and len(words_of(file.stem)) > 1]
        if len(rivals) > 1:
            raise UserError(
                f"{rivals[0].parent}: {some(file.name for file in rivals)} could each be the list "
                f"of a set; copy the one that you mean to {SPLITS[split]}.txt"
            )
        listed |= {name: split for own in names.values() for name in own}
    return listed


def _listed(file: Path, index: Index, root: Path, is_sure: bool) -> list[str]:
    """The images that a list names. Either every line names one, or it is no list."""
    place = Path(os.path.relpath(file, root)).parts
    names, lost = [], []
    for number, line in enumerate(_lines(file, is_sure), start=1):
        found = _nearest(_meant_by(line, index), place) if line else []
        if len({name.rpartition(".")[0] for name in found}) > 1:
            raise UserError(f"{file}: '{line}' could be any of {some(found)}; write its folder too")
        names += found
        is_heading = number == 1 and all(w.isalpha() and _is_plain(w) for w in words_of(line))
        if line and not (found or is_heading or line.startswith("#")):
            lost.append(f"line {number}: '{printable(line[:80])}'")
    if lost and names:
        more = f", nor do {len(lost) - 1:,} more lines" * (len(lost) > 1)
        raise UserError(f"{file}, {lost[0]} names no image{more}; correct or delete such lines")
    if lost and is_sure:
        raise UserError(
            f"{file} names none of the images; list one on each line, or move the file away"
        )
    return names


def _lines(file: Path, is_sure: bool) -> list[str]:
    """A file that only may be a list is none if it is not text, or far too long for one."""
    try:
        if is_sure or file.stat().st_size <= _MOST_BYTES:
            return list(map(str.strip, composed(read_text(file, "data.path")).splitlines()))
    except UserError:
        if is_sure:
            raise
    return []


def _meant_by(line: str, index: Index) -> Sequence[str]:
    """A label may follow the name, and the image may since have got another extension."""
    starts = line, line.rsplit(maxsplit=1)[0], re.split("[,;\t]", line)[0], line.split()[0]
    ids = [start.strip("\"'") for start in starts]
    for any_extension in False, True:
        for id_ in ids:
            if found := index.find(id_, any_extension=any_extension):
                return closest(id_, found)
    return []


def _nearest(names: Sequence[str], place: Sequence[str]) -> list[str]:
    """Of namesakes in several data sets, those that lie in the one that holds the list."""
    depths = [shared_length([name.split("/"), place]) for name in names]
    deepest = max(depths, default=0)
    return [name for name, depth in zip(names, depths, strict=True) if depth == deepest]
