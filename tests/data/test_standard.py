import dataclasses
import gzip
import hashlib
import shutil
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from holdover.data import cifar10, digits, fashion_mnist, mnist, prepare, standard
from holdover.errors import UserError

IMAGES = np.random.default_rng(0).integers(256, size=(10, 28, 28), dtype=np.uint8)
PHOTOS = np.random.default_rng(1).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)


def write_idx(root, name="{}-idx{}-ubyte.gz", pack=gzip.compress):
    root.mkdir(parents=True, exist_ok=True)
    for prefix, rows in (("train", range(6)), ("t10k", range(6, 10))):
        for kind, array in (("images", IMAGES[rows]), ("labels", np.array(rows, np.uint8))):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            file = root / name.format(f"{prefix}-{kind}", array.ndim)
            file.write_bytes(pack(header + array.tobytes()))


def write_cifar(root):
    batches = root / "cifar-10-batches-bin"
    batches.mkdir()
    names = [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"]
    for label, (name, photo) in enumerate(zip(names, PHOTOS, strict=True)):
        planes = b"".join(photo[..., channel].tobytes() for channel in range(3))
        (batches / name).write_bytes(bytes([label]) + planes)
    return batches, Path(shutil.make_archive(root / "cifar-10-binary", "gztar", root, batches.name))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Points a data set at a loopback server of tmp_path. Gives the list of requests."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    def serve(constant):
        remote = getattr(standard, constant)
        sums = {
            n: hashlib.sha256((tmp_path / n).read_bytes()).hexdigest() for n in remote.checksums
        }
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(
            standard, constant, dataclasses.replace(remote, url=url, checksums=sums)
        )
        return requests

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()


def test_digits():
    data = prepare(digits(), val_fraction=0, test_fraction=0)
    assert (len(data.train), data.preprocessing.shape) == (1797, (8, 8, 1))
    # The first row of the first digit is 0 0 5 13 9 1 0 0, out of 16.
    assert data.train.take([0])[0, 0, :, 0].tolist() == [0, 0, 80, 207, 143, 16, 0, 0]


@pytest.mark.parametrize(
    ("below", "name", "pack"),
    [
        ("", "{}-idx{}-ubyte.gz", gzip.compress),
        ("", "{}-idx{}-ubyte.gz", bytes),
        ("", "{}.idx{}-ubyte", bytes),
        ("MNIST/raw", "{}-idx{}-ubyte", bytes),
    ],
)
def test_idx_files_packed_or_not(tmp_path, unsplit, below, name, pack):
    write_idx(tmp_path / below, name, pack)
    data = unsplit(mnist(tmp_path))
    assert_array_equal(data.train.take(range(6))[..., 0], IMAGES[:6])
    assert_array_equal(data.test.take(range(4))[..., 0], IMAGES[6:])
    assert (data.test.labels.tolist(), data.test.names[0]) == ([6, 7, 8, 9], "test/0")


@pytest.mark.parametrize("pack", [gzip.compress, bytes])
@pytest.mark.parametrize("length", [0, 10, 500])
def test_a_truncated_idx_file_is_named(tmp_path, pack, length):
    write_idx(tmp_path, pack=pack)
    file = tmp_path / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(UserError, match=f"{file.name} is truncated"):
        mnist(tmp_path)


def test_no_data_set_or_two_are_explained(tmp_path):
    with pytest.raises(UserError, match="no train-images-idx3-ubyte"):
        mnist(tmp_path)
    with pytest.raises(UserError, match="binary version"):
        cifar10(tmp_path)
    write_idx(tmp_path / "MNIST/raw")
    write_idx(tmp_path / "FashionMNIST/raw")
    with pytest.raises(UserError, match="several data sets"):
        mnist(tmp_path)


def test_cifar_packed_or_not(tmp_path, unsplit):
    batches, archive = write_cifar(tmp_path)
    for path in (archive, batches, tmp_path):
        data = unsplit(cifar10(path))
        assert_array_equal(data.train.take(range(5)), PHOTOS[:5])
        assert data.classes[data.test.labels[0]] == "dog"
    for file in (archive, batches / "data_batch_3.bin"):
        file.write_bytes(file.read_bytes()[:2000])
        with pytest.raises(UserError, match=f"{file.name} .*is truncated"):
            cifar10(file)


@pytest.mark.parametrize(
    ("load", "constant", "write", "count"),
    [
        (mnist, "MNIST", write_idx, 10),
        (fashion_mnist, "FASHION", write_idx, 10),
        (cifar10, "CIFAR10", write_cifar, 6),
    ],
)
def test_each_file_is_downloaded_once(tmp_path, serve, load, constant, write, count):
    write(tmp_path)
    requests = serve(constant)
    assert len(load()) == len(load()) == count
    assert requests == [f"/{name}" for name in getattr(standard, constant).checksums]


def test_a_failed_download_is_explained_and_not_kept(tmp_path, serve, cache):
    write_idx(tmp_path)
    serve("MNIST")
    file = tmp_path / "train-images-idx3-ubyte.gz"
    whole = file.read_bytes()
    file.unlink()
    with pytest.raises(UserError, match=r"HTTP 404.*set data\.path"):
        mnist()
    file.write_bytes(whole[:-1])
    with pytest.raises(UserError, match="wrong checksum"):
        mnist()
    assert not list((cache / "downloads/mnist").iterdir())
    file.write_bytes(whole)
    assert len(mnist()) == 10


def test_real_mnist(real_data):
    data = prepare(mnist(real_data("mnist")), val_fraction=0)
    assert (len(data.train), data.val, len(data.test)) == (60_000, None, 10_000)
    assert data.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.train.take(slice(None)).mean() / 255 == pytest.approx(0.1307, abs=1e-4)


def test_debians_fashion_mnist():
    root = Path("/usr/share/datasets/fashion-mnist")
    if not root.exists():
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    source = fashion_mnist(root)
    assert np.bincount(source.labels).tolist() == [7000] * 10
    assert source.classes[source.labels[0]] == "Ankle boot"
