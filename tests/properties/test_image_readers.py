"""Pictures, and the folders and archives that hold them."""

import gzip
import io
import struct
import tarfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from holdover import UserError
from holdover.data import cifar10, folder, mnist, npz, open_image, prepare

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")

LOSSLESS = ["png", "bmp", "tif", "webp", "ppm"]
BATCHES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]


def noise(rng, *shape):
    return rng.integers(256, size=shape, dtype=np.uint8)


def write_picture(rng, file):
    height, width = rng.integers(1, 20, 2)
    picture = noise(rng, height, width, 3)
    if file.suffix in (".png", ".tif") and rng.integers(2):
        picture = rng.integers(2**16, size=(height, width), dtype=np.uint16)
    # EXIF's orientations 3, 6 and 8 ask for half a turn, and a quarter to the right and left.
    turns = rng.choice([0, 1, 2, 3]) if file.suffix in (".png", ".tif", ".webp") else 0
    exif = Image.Exif()
    exif[274] = (1, 6, 3, 8)[turns]
    Image.fromarray(np.rot90(picture, turns)).save(file, exif=exif, lossless=True)
    return np.atleast_3d(picture)


@pytest.mark.parametrize("extension", LOSSLESS)
def test_a_picture_reads_back_upright(extension, cases):
    for rng in cases():
        picture = write_picture(rng, Path(f"é 1.{extension}"))
        np.testing.assert_array_equal(open_image(f"é 1.{extension}"), picture, strict=True)


@pytest.mark.parametrize("extension", [*LOSSLESS, "jpg", "gif"])
def test_a_damaged_picture_is_named(extension, cases, assert_damage_is_explained):
    file = Path(f"photo.{extension}")
    for rng in cases(3):
        write_picture(rng, file)
        assert_damage_is_explained(rng, file, lambda: open_image(file))


def write_folder(rng):
    """Each file's class and picture."""
    written = {}
    for label in rng.choice(["cat", "Zèbre", "grade 2", "grade 10", "猫"], 3, replace=False):
        home = Path("photos", unicodedata.normalize(rng.choice(["NFC", "NFD"]), label))
        (home / "2024").mkdir(parents=True)
        (home / rng.choice([".DS_Store", "Thumbs.db"])).write_text("clutter")
        for number in rng.permutation(12)[:2]:
            extension = rng.choice([*LOSSLESS, "PNG"])
            file, picture = (
                home / rng.choice(["", "2024"]) / f"{number}.{extension}",
                noise(rng, 4, 5, 3),
            )
            Image.fromarray(picture).save(file, lossless=True)
            written[file] = label, picture.tobytes()
    return written


def samples(source):
    """Each sample's class and pixels, through the decode cache."""
    data = prepare(source, val_fraction=0, test_fraction=0)
    return [
        (data.classes[label], picture.tobytes())
        for split in data.splits.values()
        for label, picture in zip(split.labels, split.take(slice(None)), strict=True)
    ]


def test_a_folder_reads_back(cases):
    for rng in cases(4):
        written = write_folder(rng)
        assert sorted(samples(folder("photos"))) == sorted(written.values())


def test_a_damaged_picture_in_a_folder_is_named(cases, assert_damage_is_explained):
    for rng in cases(3):
        file = next(iter(write_folder(rng)))
        assert_damage_is_explained(rng, file, lambda: samples(folder("photos")), blows=4)


def write_npz(rng):
    # Past 4 KB, so that a header is parsed before the zip's checksum can speak.
    images, labels = noise(rng, 9, 24, 20, rng.choice([1, 3])), rng.integers(10, size=9)
    stored = np.asarray(images.squeeze(), order=rng.choice(["C", "F"]))
    column = labels.astype(rng.choice(["u1", ">i4", "f4", "U1"])).reshape(
        [(9,), (9, 1)][rng.integers(2)]
    )
    arrays = {"train_images": stored[:6], "train_labels": column[:6]}
    arrays |= {"test_images": stored[6:], "test_labels": column[6:]}
    save = rng.choice([np.savez, np.savez_compressed])
    save("set.npz", **{key: arrays[key] for key in rng.permutation(list(arrays))})
    return Path("set.npz"), images, labels


def write_idx(rng):
    images, labels = noise(rng, 9, *rng.integers(1, 9, 2)), noise(rng, 9) % 10
    home = Path("set", rng.choice(["", "MNIST/raw"]))
    home.mkdir(parents=True)
    for side, rows in (("train", slice(6)), ("t10k", slice(6, 9))):
        for kind, array in (("images", images[rows]), ("labels", labels[rows])):
            raw = (
                struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
                + array.tobytes()
            )
            joint, ending = rng.choice(["-", "."]), rng.choice(["", ".gz"])
            name = f"{side}-{kind}{joint}idx{array.ndim}-ubyte{ending}"
            (home / name).write_bytes(gzip.compress(raw, mtime=0) if rng.integers(2) else raw)
    return rng.choice(sorted(home.iterdir())), images, labels


def pack_cifar(file, batches, **options):
    with tarfile.open(file, "w:gz" if file.suffix == ".gz" else "w", **options) as archive:
        for name, records in batches.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(records)
            archive.addfile(member, io.BytesIO(records))
    return file


def write_cifar(rng):
    images, labels = noise(rng, 6, 32, 32, 3), noise(rng, 6) % 10
    planes = images.transpose(0, 3, 1, 2)
    batches = {BATCHES[i]: bytes([labels[i]]) + planes[i].tobytes() for i in rng.permutation(6)}
    Path("set").mkdir()
    if ending := rng.choice(["", ".tar", ".tar.gz"]):
        return pack_cifar(Path(f"set/cifar-10-binary{ending}"), batches), images, labels
    for name, records in batches.items():
        Path("set", name).write_bytes(records)
    return Path("set", rng.choice(BATCHES)), images, labels


archives = pytest.mark.parametrize(
    ("write", "read"),
    [
        (write_npz, lambda: npz("set.npz")),
        (write_idx, lambda: mnist("set")),
        (write_cifar, lambda: cifar10("set")),
    ],
    ids=["npz", "idx", "cifar"],
)


@archives
def test_an_archive_reads_back(write, read, cases):
    for rng in cases():
        _, images, labels = write(rng)
        source = read()
        np.testing.assert_array_equal(
            np.concatenate([*source.pictures()]).squeeze(), images.squeeze()
        )
        numbers = (
            [int(source.classes[n]) for n in source.labels] if write is write_npz else source.labels
        )
        np.testing.assert_array_equal(numbers, labels)


@archives
def test_a_damaged_archive_is_named(write, read, cases, assert_damage_is_explained):
    for rng in cases():
        file = write(rng)[0]
        # A message may speak of train-labels, or of a batch that the folder's archive lacks.
        name = "set" if ".tar" in file.name else file.name.partition("idx")[0].rstrip("-.")
        assert_damage_is_explained(rng, file, lambda: list(read().pictures()), name=name)


def test_a_flipped_pixel_in_a_packed_cifar_is_noticed():
    record = bytes([3]) + noise(np.random.default_rng(0), 3072).tobytes()
    file = pack_cifar(
        Path("cifar-10-binary.tar.gz"), dict.fromkeys(BATCHES, record), compresslevel=0
    )
    file.write_bytes(file.read_bytes().replace(record[:9], record[:8] + bytes([record[8] ^ 1]), 1))
    with pytest.raises(UserError, match=f"{file} is truncated or damaged"):
        cifar10(file)


def test_an_npz_whose_shape_has_shrunk_is_noticed():
    np.savez("set.npz", train_images=np.zeros((2, 90, 90), np.uint8), train_labels=[0, 1])
    Path("set.npz").write_bytes(Path("set.npz").read_bytes().replace(b"90, 90", b"90, 10"))
    with pytest.raises(UserError, match=r"set\.npz is not a whole"):
        list(npz("set.npz").pictures())
