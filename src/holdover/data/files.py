"""Finding people's files in an order that no file system changes, and naming all faulty ones."""

import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import platformdirs

from holdover.errors import UserError, suggest
from holdover.formats.text import natural

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

EXTENSIONS = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
LABEL_FILES = (".txt", ".names", ".json", ".xml")  # Detection sets keep these beside the photos.
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"})

T = TypeVar("T")
R = TypeVar("R")


def cache_folder() -> Path:
    chosen = os.environ.get("HOLDOVER_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("holdover")


def private_folder(name: str) -> Path:
    """Makes a folder in the cache that only its owner can read, since it holds their data."""
    folder = cache_folder() / name
    for made in folder.parent, folder:
        made.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def existing(path: PathLike, key: str) -> Path:
    found = Path(path).expanduser()
    if not os.fspath(path) or not os.path.exists(found):  # noqa: PTH110 (never raises)
        raise UserError(f"{key}: '{found.absolute() if path else ''}' does not exist")
    return found


def composed(text: str) -> str:
    """The text in Unicode's composed form: macOS stores é as two characters, others as one."""
    return unicodedata.normalize("NFC", text)


def unpadded(text: str) -> str:
    """The text without case and leading zeros, so that P01 equals p1."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", text.casefold())


def words_of(name: str) -> list[str]:
    """A name's words and numbers, which are the same for Image ID, image_id and imageId."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def shared_length(lists: Iterable[Sequence[str]]) -> int:
    """How many items all the lists have in common at their start."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def written_path(text: str) -> Path:
    """A path as a file gives it, perhaps one from Windows."""
    text = text.strip().replace("\\", "/").replace("\0", "")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (never raises)


def from_url(text: str) -> str:
    """The path in an address such as Label Studio's /data/local-files/?d=my%20photo.jpg."""
    return composed(unquote(text.replace("?d=", "/")))


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    names = list(map(str, items))
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def folders_in(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("*/") if path.is_dir() and not is_clutter(path.name))
    return sorted(found, key=lambda path: natural(path.name))


def files_under(root: Path) -> dict[str, Path]:
    """The files below a folder, by relative name and in natural order."""
    files = {composed(name): root / name for name in _walk(root, "", frozenset())}
    return {name: files[name] for name in sorted(files, key=natural)}


def images_under(
    root: Path, expected: Path | None = None, beside: tuple[str, ...] = ()
) -> dict[str, Path]:
    """The images below a folder, by relative name. Warns of other files.

    It does not warn of the file `expected`, or of those with an extension in `beside`.
    """
    if not root.is_dir():
        raise UserError(f"data.path: {root} is a file; give the folder that holds the images")
    files = files_under(root)
    images = {name: file for name, file in files.items() if file.suffix.lower() in EXTENSIONS}
    others = [name for name in files if name not in images and not name.lower().endswith(beside)]
    if expected:
        others = [name for name in others if files[name].resolve() != expected.resolve()]
    if not images:
        found = f"only {some(others)}" if others else "nothing"
        raise UserError(f"{root} holds no PNG, JPEG, BMP or TIFF images: found {found}")
    if others:
        log.warning(f"{root}: passed over files that are not in an image format: {some(others)}")
    return images


def with_extension(files: dict[str, Path], extension: str | None) -> dict[str, Path]:
    """The files that `data.extension` chooses, or all of them if it is not set."""
    if not extension:
        return files
    wanted = extension.lower().lstrip("*.")
    endings = {name: name.rpartition(".")[2].lower() for name in files}
    if wanted not in endings.values():
        hint = suggest(wanted, set(endings.values()))
        raise UserError(f"data.extension: no image in data.path ends in .{wanted}; {hint}")
    return {name: file for name, file in files.items() if endings[name] == wanted}


def find_images(files_and_folders: PathLike | Iterable[PathLike]) -> list[Path]:
    """Each file as given, and each folder's images in natural order."""
    if isinstance(files_and_folders, str | os.PathLike):
        files_and_folders = [files_and_folders]
    found: list[Path] = []
    for path in (existing(given, "images") for given in files_and_folders):
        found += images_under(path, beside=LABEL_FILES).values() if path.is_dir() else [path]
    return found


def stamp_of(paths: Sequence[Path]) -> str:
    """A hash of the files' metadata. It has ctime, since a copy can keep its size and date."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            stat = path.stat()
            facts = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
        except OSError:
            facts = "unreadable"  # Decoding will name it, along with every other broken file.
        digest.update(os.fsencode(f"{path.name} {facts}\n"))
    return digest.hexdigest()


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    """The files below a folder. Links to folders are followed, unless they form a cycle."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
    except OSError as error:
        raise UserError(f"{folder} cannot be listed: {error.strerror}") from error
    for entry in entries:
        if os.path.isdir(entry):  # noqa: PTH112 (never raises)
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name


def each(work: Callable[[T], R], items: Iterable[T], ahead: int = 64) -> Iterator[R]:
    """Maps in order, on threads and in bounded memory. Faults are raised together, at the end."""

    def attempt(item: T) -> R | UserError:
        try:
            return work(item)
        except UserError as error:
            return UserError(str(error))  # This drops the traceback, which holds the pixels.

    faults: list[str] = []
    items = iter(items)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while chunk := list(islice(items, ahead)):
            for result in pool.map(attempt, chunk):
                if isinstance(result, UserError):
                    faults.append(str(result))
                else:
                    yield result
    refuse(faults)


def refuse(faults: Sequence[str], advice: str = "", most: int = 50) -> None:
    """Raises one error for all faults, if any. A list too long for a line also goes to a file."""
    if not faults:
        return
    count = "1 sample" if len(faults) == 1 else f"{len(faults)} samples"
    message = f"{count} cannot be used; fix or remove: {'; '.join(faults[:most])}"
    if len(faults) > most:
        text = "\n".join(faults).encode(errors="replace") + b"\n"
        try:
            report = private_folder("faults") / f"{hashlib.sha256(text).hexdigest()[:12]}.txt"
            report.write_bytes(text)
            message += f"; the whole list is in {report}"
        except OSError:
            message += f"; {'; '.join(faults[most:])}"
    raise UserError(message + advice)


def digest_of(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
