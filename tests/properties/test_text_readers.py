"""Label tables, box labels, class names and lists of betas."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from holdover import UserError
from holdover.data import table
from holdover.data.boxes import labelled_photos
from holdover.data.lists import read_names, read_numbers

CLASSES = ["cat", "Zèbre", "naïve, mature", 'the "other"', "grade 2", "a;b"]


def write_photos(count):
    Path("photos").mkdir()
    for number in range(count):
        Image.new("L", (2, 2), number).save(f"photos/{number:03}.png")


def write_table(rng, retyped):
    write_photos(6)
    labels = rng.permutation([*CLASSES[:2], *rng.choice(CLASSES, 4)])
    spelling = rng.choice(["{}", "{:03}", "{:03}.png", r"C:\scans\{:03}.png"])
    rows = [[rng.choice(["id", "Image ID", "filename"]), rng.choice(["label", "Class"]), "note"]]
    rows += [[spelling.format(n), labels[n], rng.choice(["", "flou"])] for n in rng.permutation(6)]
    text, order = io.StringIO(), rng.permutation(3)
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][rng.integers(2)]
    writer = csv.writer(text, delimiter=str(rng.choice([*",;\t|"])), quoting=quoting)
    writer.writerows([row[column] for column in order] for row in rows)
    title = ["Étude du sang", ""][: rng.integers(3)]
    Path("labels.csv").write_bytes(retyped(rng, title + text.getvalue().splitlines()))
    return Path("labels.csv"), {f"{n:03}.png": label for n, label in enumerate(labels)}


def read_table(file):
    source = table("photos", file)
    return {name: source.classes[n] for name, n in zip(source.names, source.labels, strict=True)}


def write_boxes(rng, retyped):
    write_photos(2)
    boxes = {}
    for name in ("000", "001"):
        # Sixty-fourths are exact in float32 and in six decimals.
        rows = [[int(rng.integers(9)), *(rng.integers(1, 65, 4) / 64).tolist()] for _ in range(3)]
        gap, mark = [(" ", "."), ("\t", ","), (",", "."), (", ", "."), (";", ",")][rng.integers(5)]
        lines = [gap.join(str(cell).replace(".", mark) for cell in row) for row in rows]
        Path(f"photos/{name}.txt").write_bytes(retyped(rng, lines))
        boxes[f"{name}.png"] = rows
    return Path("photos/000.txt"), boxes


def read_boxes(_):
    boxes = labelled_photos("photos", None, None, None)[1]
    return {name: rows.tolist() for name, rows in boxes.items()}


def write_names(rng, retyped):
    names = tuple(rng.permutation(CLASSES)[: rng.integers(1, 7)])
    Path("obj.names").write_bytes(retyped(rng, [name + " " * rng.integers(2) for name in names]))
    return Path("obj.names"), names


def write_betas(rng, retyped):
    betas = (10 ** rng.uniform(-6, 0, rng.integers(1, 9))).tolist()
    lines = [
        [json.dumps({"betas": betas})],
        [str(rng.choice([",", ", ", " ", "\t"])).join(map(str, betas))],
        ["# écart", "beta", *(f'"{beta}"' for beta in betas)],
        [f"{beta:.17e}".replace(".", ",") for beta in betas],
    ][rng.integers(4)]
    Path("betas.txt").write_bytes(retyped(rng, lines))
    return Path("betas.txt"), betas


def write_npy(rng, _):
    betas = rng.random(rng.integers(1, 9), np.float32)
    shape = [(-1,), (1, -1), (-1, 1)][rng.integers(3)]
    np.save("betas.npy", betas.astype(rng.choice(["<f4", ">f8"])).reshape(shape))
    return Path("betas.npy"), betas.tolist()


readers = pytest.mark.parametrize(
    ("write", "read"),
    [
        (write_table, read_table),
        (write_boxes, read_boxes),
        (write_names, lambda file: read_names(file, "data.names")),
        (write_betas, lambda file: read_numbers(file, "noise.betas")),
        (write_npy, lambda file: read_numbers(file, "noise.betas")),
    ],
    ids=["table", "boxes", "names", "betas", "npy"],
)


@readers
def test_a_file_reads_back_however_it_was_saved(write, read, cases, retyped):
    for rng in cases(25):
        file, written = write(rng, retyped)
        assert read(file) == written


@readers
def test_a_damaged_file_is_named(write, read, cases, retyped, assert_damage_is_explained):
    for rng in cases(6):
        file, _ = write(rng, retyped)
        assert_damage_is_explained(rng, file, lambda file=file: read(file))


def test_a_wrapped_heading_is_offered_on_one_line():
    write_photos(2)
    Path("labels.csv").write_text('id,"first\nreader",second\n0,cat,dog\n1,dog,cat\n')
    with pytest.raises(UserError, match="one of 'first reader', 'second'"):
        table("photos", "labels.csv")
