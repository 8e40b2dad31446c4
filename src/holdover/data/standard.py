"""The well-known data sets and their download: digits, MNIST, Fashion-MNIST and CIFAR-10."""

import gzip
import math
import struct
import tarfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from holdover.data.cache import locked
from holdover.data.files import PathLike, cache_folder, existing, some
from holdover.data.source import TEST, TRAIN, Source, from_arrays
from holdover.errors import UserError
from holdover.report.progress import progress_bar


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    checksums: Mapping[str, str]


# fmt: off
MNIST = Remote("mnist", "https://storage.googleapis.com/cvdf-datasets/mnist/", {
    "train-images-idx3-ubyte.gz":
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz":
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz":
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz":
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
})
FASHION = Remote("fashion_mnist", "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/", {
    "train-images-idx3-ubyte.gz":
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz":
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz":
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz":
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
})
CIFAR10 = Remote("cifar10", "https://www.cs.toronto.edu/~kriz/", {
    "cifar-10-binary.tar.gz":
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
})
_CLOTHES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)
_OBJECTS = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)
# fmt: on
_DIGITS = tuple("0123456789")
_BATCHES = {TRAIN: [f"data_batch_{i}.bin" for i in range(1, 6)], TEST: ["test_batch.bin"]}
_RECORD = 1 + 3 * 32 * 32  # a label, then a red, a green and a blue plane


def download(remote: Remote) -> Path:
    """The folder that holds the files. A file appears there only when it is whole and right."""
    import pooch

    folder = cache_folder() / "downloads" / remote.name
    advice = f"try again, or get {', '.join(remote.checksums)} yourself and set data.path"
    with locked(folder):
        for leftover in folder.glob("tmp*"):  # A killed download leaves such a file.
            leftover.unlink()
        for name, checksum in remote.checksums.items():
            url = remote.url + name
            try:
                pooch.retrieve(url, f"sha256:{checksum}", name, folder, downloader=_fetch)
            except OSError as error:
                status = getattr(getattr(error, "response", None), "status_code", None)
                reason = f"HTTP {status}" if status else error.strerror or type(error).__name__
                raise UserError(f"cannot download {url} ({reason}); {advice}") from error
            except ValueError as error:
                raise UserError(f"{url} arrived with the wrong checksum; {advice}") from error
    return folder


def _fetch(url: str, file: str, _: object) -> None:
    import pooch

    with progress_bar(f"Downloading {url.rpartition('/')[2]}", 1) as advance:
        pooch.HTTPDownloader(progressbar=_Bar(advance), chunk_size=2**16)(url, file, None)


@dataclass
class _Bar:
    """Our progress bar, with the methods that pooch calls."""

    advance: Callable[[float], None]
    total: int = 0

    def update(self, count: int) -> None:
        self.advance(count / self.total if self.total else 0)

    def reset(self) -> None: ...

    def close(self) -> None: ...


def digits() -> Source:
    """1,797 digits of 8 x 8, their 17 grey levels spread over 0 to 255."""
    from sklearn.datasets import load_digits

    bundle = load_digits()
    images = (bundle.images[..., None] * 255 / 16).round().astype(np.uint8)
    return _published("digits", {TRAIN: (images, bundle.target)}, _DIGITS)


def mnist(path: PathLike | None = None) -> Source:
    return _idx_set(_locate(path, MNIST), _DIGITS)


def fashion_mnist(path: PathLike | None = None) -> Source:
    return _idx_set(_locate(path, FASHION), _CLOTHES)


def cifar10(path: PathLike | None = None) -> Source:
    """The binary version: its archive, or a folder with the archive or its contents."""
    root = _locate(path, CIFAR10)
    batches = _cifar_batches(root)
    parts = {}
    for split, names in _BATCHES.items():
        records = np.concatenate([_records(batches.pop(name, b""), name, root) for name in names])
        images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        parts[split] = images, records[:, 0]
    return _published(f"cifar10 {root.resolve()}", parts, _OBJECTS)


def _published(
    origin: str, parts: Mapping[int, tuple[np.ndarray, np.ndarray]], classes: Sequence[str]
) -> Source:
    return replace(from_arrays(origin, parts, classes), published=True)


def _locate(path: PathLike | None, remote: Remote) -> Path:
    return download(remote) if path is None else existing(path, "data.path")


def _find(root: Path, *patterns: str) -> Path | None:
    """The first match in `root`, or else up to two folders down, as torchvision lays them out."""
    for depth in range(3):
        matches = [file for pattern in patterns for file in root.glob("*/" * depth + pattern)]
        files = [file for file in matches if file.is_file()]
        if len(folders := sorted({file.parent for file in files})) > 1:
            raise UserError(f"data.path: {root} holds several data sets; choose {some(folders)}")
        if files:
            return files[0]
    return None


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{file} is truncated or damaged ({reason}); get it again") from error


def _idx_set(root: Path, classes: Sequence[str]) -> Source:
    parts = {}
    for split, prefix in ((TRAIN, "train"), (TEST, "t10k")):
        images, labels = _idx(root, f"{prefix}-images", 3), _idx(root, f"{prefix}-labels", 1)
        if len(images) != len(labels):
            raise UserError(
                f"{root}: {prefix}-images has {len(images)} images, "
                f"but {prefix}-labels has {len(labels)} labels"
            )
        if labels.max() >= len(classes):
            raise UserError(f"{root}: {prefix}-labels goes up to {labels.max()}, past 9")
        parts[split] = images[..., None], labels
    return _published(f"idx {root.resolve()}", parts, classes)


def _idx(root: Path, stem: str, rank: int) -> np.ndarray:
    file = _find(root, f"{stem}[-.]idx{rank}-ubyte", f"{stem}[-.]idx{rank}-ubyte.gz")
    if file is None:
        raise UserError(
            f"data.path: {root} has no {stem}-idx{rank}-ubyte, packed or not; "
            "give the folder that holds the four idx files"
        )
    with _reading(file):
        raw = file.read_bytes()
        if raw.startswith(b"\x1f\x8b"):  # A browser may unpack a file and keep its name.
            raw = gzip.decompress(raw)
    start = 4 + 4 * rank
    if len(raw) < start or raw[:4] != bytes([0, 0, 8, rank]):
        raise UserError(f"{file} is truncated or not an idx file; get it again")
    shape = struct.unpack(f">{rank}I", raw[4:start])
    if not 0 < len(raw) - start == math.prod(shape):
        raise UserError(
            f"{file} is truncated or damaged: its header promises {math.prod(shape):,} bytes, "
            f"and {len(raw) - start:,} follow; get it again"
        )
    return np.frombuffer(raw, np.uint8, offset=start).reshape(shape)


def _cifar_batches(root: Path) -> dict[str, bytes]:
    wanted = _BATCHES[TRAIN] + _BATCHES[TEST]
    found = root if root.is_file() else _find(root, wanted[0]) or _find(root, "cifar-10-binary.t*")
    if found is None:
        return {}
    batches = {}
    with _reading(found):
        if found.name in wanted:
            files = (found.with_name(name) for name in wanted)
            return {file.name: file.read_bytes() for file in files if file.exists()}
        with tarfile.open(found) as archive:  # Nothing is unpacked to the disk.
            for member in archive:
                name = member.name.rpartition("/")[2]
                if name in wanted and member.isfile() and (stream := archive.extractfile(member)):
                    batches[name] = stream.read()
            while archive.fileobj and archive.fileobj.read(2**20):
                pass  # tarfile stops at the last member, and gzip's checksum lies past it.
    return batches


def _records(raw: bytes, name: str, root: Path) -> np.ndarray:
    if not raw:
        raise UserError(
            f"data.path: {root} has no {name}; give CIFAR-10's binary version, "
            "cifar-10-binary.tar.gz (the Python version is a pickle, which is never loaded)"
        )
    if len(raw) % _RECORD or max(raw[::_RECORD]) >= len(_OBJECTS):
        raise UserError(f"{name} in {root} is truncated or damaged; get it again")
    return np.frombuffer(raw, np.uint8).reshape(-1, _RECORD)
