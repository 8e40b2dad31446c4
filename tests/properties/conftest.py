"""Seeded cases, and what people and disks do to files.

HOLDOVER_TEST_EFFORT=20 tries twenty times as many cases.
"""

import os

import numpy as np
import pytest

from holdover import UserError

EFFORT = int(os.environ.get("HOLDOVER_TEST_EFFORT", "1"))
# What random bytes would almost never spell.
WORDS = [b"nan", b"inf", b"1e999", b"-1", b"0", b"null", b"9" * 400, "²".encode(), b"\xff" * 4]
WORDS += [bytes([mark]) for mark in b"\0\n\r\t\"',;[]{}:=#"]


@pytest.fixture
def cases(tmp_path, monkeypatch):
    """Gives a generator for each of `count` seeds, and an empty folder to work in."""

    def each(count=10):
        for seed in range(count * EFFORT):
            print("seed", seed)  # a failure's output ends with its own
            (tmp_path / str(seed)).mkdir()
            monkeypatch.chdir(tmp_path / str(seed))
            yield np.random.default_rng(seed)

    return each


@pytest.fixture(scope="session")
def retyped():
    """Lines as the bytes that some editor or spreadsheet would save."""

    def save(rng, lines, encodings=("utf-8", "utf-8-sig", "utf-16", "cp1252")):
        end = str(rng.choice(["\n", "\r\n"]))
        return (end.join(lines) + end * rng.integers(3)).encode(rng.choice(encodings))

    return save


def damaged(rng, data):
    """Cut short, with a bit flipped, or with a stretch replaced. Headers get half of the blows."""
    at = rng.integers(min(len(data), rng.choice([200, len(data)])))
    source, length = rng.integers(len(data)), rng.integers(1, 40)
    rest = data[at + rng.integers(8) :]
    return (
        data[:at]
        + [
            b"",
            bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :],
            data[source : source + length] + rest,
            WORDS[rng.integers(len(WORDS))] + rest,
        ][rng.integers(4)]
    )


@pytest.fixture(scope="session")
def assert_damage_is_explained():
    """However `file` is damaged, `read()` succeeds or names it in a one-line UserError."""

    def check(rng, file, read, *, name=None, blows=15):
        whole = file.read_bytes()
        for _ in range(blows):
            file.write_bytes(damaged(rng, whole))
            try:
                read()
            except UserError as error:
                message = str(error)
            else:
                continue
            assert (name or file.name) in message
            assert len(message.splitlines()) == 1
        file.write_bytes(whole)

    return check
