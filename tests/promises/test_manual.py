"""The manual's commands and Python, with training cut short.

The README and the tutorial are run whole, in order, by `make test`. The other pages are slow tests.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import holdover

ROOT = Path(__file__).parents[2]
YOLO = "[net] height=8 width=8 channels=3 [conv] filters=3 size=1 [conv] filters=6 size=1 "
YOLO += "activation=linear [yolo] classes=1 anchors=4,4"
SHORT_RL = ["epochs=1", "rl.cycles_per_epoch=1", "rl.updates_per_cycle=2", "eval.episodes=1"]
FIRST_PAGES = [ROOT / "README.md", ROOT / "docs/tutorial.md"]
OTHER_PAGES = sorted(set(ROOT.glob("docs/*.md")) - set(FIRST_PAGES))


def blocks(page):
    """Each block of code, as (language, text)."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def lines_of(block):
    return block.replace("\\\n", "").splitlines()


def steps(page):
    """The page's `holdover` commands and Python, as (language, text)."""
    for language, block in blocks(page):
        if language == "sh":
            yield from [("sh", line) for line in lines_of(block) if line.startswith("holdover ")]
        elif language == "python":
            yield language, block


def save_files(page):
    """A block that begins with a comment such as `# mine/idea.py` is a file of the reader's."""
    for _, block in blocks(page):
        if name := re.search(r"^# (mine/\S+)$", block, re.MULTILINE):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(block)


@pytest.fixture
def a_users_files(outside):
    for name in "photos", "new-photos", "labelled-photos":
        shutil.copytree(ROOT / "tests/promises/stored/format1/photos", name)
    Image.new("RGB", (20, 10)).save("dog.jpg")
    Path("yolo.cfg").write_text(YOLO.replace(" ", "\n"))
    Path("yolo.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + bytes(4 * 9 * 4))
    Path("coco.names").write_text("dog\n")
    shutil.copytree(ROOT / "examples", "examples")
    for name in "photos", "masks":
        shutil.copytree(ROOT / "tests/promises/stored/format1-2" / name, Path("cells", name))
    Image.new("L", (8, 8)).save("seven.png")
    Path("mine").mkdir()
    shutil.copy(outside / "my_envs.py", "mine")


def filled_in(word):
    if word == "judge=CLASSIFIER_RUN":
        judge = holdover.train("experiment=digits", "epochs=1", "run_dir=judge")
        return f"judge={judge.path}"
    if word in ("RUN", "SWEEP"):
        return max(Path("runs").iterdir(), key=lambda path: path.stat().st_mtime)
    return word


def shortened(words):
    if words[0] != "train" or "--cfg" in words:
        return words
    line = " ".join(words)
    if "sweeper" in line:
        return words
    words = [re.sub(r"^seed=range\(\d+\)$", "seed=range(3)", word) for word in words]
    if re.search("diffusion|shortcut|digits|images|wbc|yolo|sorting|simclr", line):
        return [*words, "epochs=1", *["batch_size=4"] * ("photos" in line)]
    if re.search("=(ppo|pqn|minatar)", line):
        return [*words, "epochs=1", "rl.cycles_per_epoch=1", "eval.episodes=1"]
    return [*words, *SHORT_RL, "agent.hidden=[8]"]


def arguments(line):
    return [*map(filled_in, shortened(shlex.split(line, comments=True)[1:]))]


@pytest.fixture
def a_clone(tiny):
    """Runs a line of shell beside the Makefile, as if `make` had installed this environment."""
    for name in "Makefile", "pyproject.toml", "constraints.txt":
        shutil.copy(ROOT / name, name)
    Path(".venv").mkdir()
    Path(".venv/bin").symlink_to(Path(sys.executable).parent)
    Path(".venv/.ready").touch()
    Path("tests").mkdir()
    Path("tests/test_one.py").write_text("def test_import():\n    import holdover\n")

    def shell(line):
        more = " ".join(tiny) if line.startswith("make run") else "--numprocesses=0"
        # An outer `make test ARGS=...` would pass its own arguments on through MAKEFLAGS.
        env = os.environ | {"ARGS": more, "MAKEFLAGS": ""}
        done = subprocess.run(["bash", "-c", line], env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}: {done.stdout}{done.stderr}"

    return shell


@pytest.mark.usefixtures("a_users_files")
@pytest.mark.parametrize("page", FIRST_PAGES, ids=lambda page: page.stem)
def test_every_block_of_a_first_page_runs(page, a_clone, cli):
    save_files(page)
    for language, block in blocks(page):
        assert language in ("sh", "python", "text"), "a block that is neither run nor output"
        if language == "python":
            exec(block, {"__name__": "reader"})
        for line in lines_of(block) if language == "sh" else []:
            if line.startswith("holdover "):
                # Even one epoch of the UNet is too slow for `make test`.
                smaller = ["model=mlp"] if "experiment=diffusion" in line else []
                outcome = cli(*arguments(line), *smaller)
                assert outcome.code == 0, f"{line}: {outcome.err}"
            else:
                a_clone(line)


@pytest.mark.slow
@pytest.mark.usefixtures("a_users_files")
@pytest.mark.parametrize(
    "page", [page for page in OTHER_PAGES if any(steps(page))], ids=lambda page: page.stem
)
def test_the_commands_and_python_of_a_page_run(page, spawn, tiny, my_parts):
    save_files(page)
    if page.stem == "compare":
        fetch = "experiment=fetch_reach", "env.id=FetchReach-v4"
        holdover.sweep(*tiny, *fetch, "agent=ddpg,td3", "run_dir=sweep")
        Path("old-logs").mkdir()
        Path("old-logs/progress.csv").write_text("time/total_timesteps,eval/success_rate\n50,0.5\n")
    readers_own = {
        "holdover": holdover,
        "Run": holdover.tasks.Run,
        "MyNet": partial(my_parts.SmallNet, 10),
        "MyEnv": partial(gymnasium.make, "Pendulum-v1"),
        "my_denoiser": lambda noisy, t: 0 * noisy,
    }
    for language, text in steps(page):
        if language == "python":
            exec(re.sub('"experiment=(gym|pendulum)"', rf"\g<0>, *{SHORT_RL}", text), readers_own)
        else:
            job = spawn(*arguments(text))
            said = job.communicate()[1]
            assert job.returncode == 0, f"{text}: {said}"
