"""No command changes a file that was there before and is not Holdover's own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from store_runs import STORED

RUNS = {run.parent.name: run.parent for run in STORED.glob("*/*/run.json")}
PHOTOS = STORED / "format1" / "photos"
COMMANDS = [
    "sample diffuse --count 2 --out out/grid.png",
    "sample diffuse --count 2 --out out/grid.jpg",
    "sample diffuse --count 2 --out out/",
    "export darknet --out out/model.onnx",
    "export darknet --out out/model.safetensors",
    "eval classify data.path=photos --predictions out/table.csv",
    "eval tqc --video out/film.gif",
    "predict yolo photos --draw out",
    "predict yolo photos/red/0.png --annotations set.json --coco out/boxes.json",
    "predict segment photos --out out/masks --draw out/drawn",
    "compare tqc --against steps --plot out/curves.png",
    "compare tqc --against steps --plot out/curves.svg",
    "compare tqc --against steps --plot out/curves.pdf",
]


def replace(file, rng):
    file.write_bytes(rng.bytes(rng.integers(100)))


def edit(file, rng):
    """The start stays, with any header or mark."""
    data = bytearray(file.read_bytes())
    data[rng.integers(len(data) // 2, len(data))] ^= 1 << rng.integers(8)
    file.write_bytes(data)


def link(file, rng):
    replace(Path("thesis"), rng)
    file.unlink()
    file.symlink_to(Path("thesis").absolute())


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def with_inputs_and_a_screen(monkeypatch):
    shutil.copytree(PHOTOS, "photos")
    classes = json.loads((RUNS["yolo"] / "spec.json").read_text())["classes"]
    categories = [{"id": number, "name": name} for number, name in enumerate(classes)]
    images = [{"id": 1, "file_name": "0.png"}]
    Path("set.json").write_text(json.dumps({"images": images, "categories": categories}))
    monkeypatch.setattr(PendulumEnv, "render", lambda _: np.zeros((8, 8, 3), np.uint8))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_writes_its_own_output_again_and_nothing_else(command, cli):
    rng, words = np.random.default_rng(list(command.encode())), command.split()
    shutil.copytree(RUNS[words[1]], words[1])
    Path("out").mkdir()
    replace(Path("out/notes.txt"), rng)
    theirs = files()
    for _ in range(2):
        outcome = cli(*words)
        assert outcome.code == 0, outcome
        assert files().items() >= theirs.items()
    outputs = sorted(path for path in files().keys() - theirs if path.parts[0] != words[1])
    assert not [path for path in outputs if path.name.startswith(".")]
    for change in replace, edit, link:
        output = outputs[rng.integers(len(outputs))]
        own = output.read_bytes()
        change(output, rng)
        before = files()
        assert f"would replace {output}" in cli(*words).refusal()
        assert files() == before
        output.unlink()
        output.write_bytes(own)


@pytest.mark.parametrize(
    "command",
    [
        "train experiment=digits run_dir=photos",
        "train -m experiment=digits seed=0,1 run_dir=photos",
        "import-darknet set.json set.json --out photos",
    ],
)
def test_no_run_is_made_among_a_users_files(command, cli):
    before = files()
    assert "empty folder" in cli(*command.split()).refusal()
    assert files() == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("sample diffuse --count 1 --out a.png", "--init-image a.png"),
        ("sample diffuse --count 1 --out a.png", "--init-image photos --mask a.png"),
        ("sample diffuse --count 1 --out out/a.png", "--init-image out"),
        (
            "eval classify data.path=photos --predictions a.csv",
            "data=table data.path=photos data.labels=a.csv",
        ),
        ("predict yolo photos/red/0.png --draw out", "out/0.png"),
    ],
)
def test_an_earlier_output_is_not_replaced_once_it_is_an_input(first, second, cli):
    words = first.split()
    shutil.copytree(RUNS[words[1]], words[1])
    assert cli(*words).code == 0
    before = files()
    assert "an input" in cli(*words[:-2], *second.split(), *words[-2:]).refusal()
    assert files() == before
