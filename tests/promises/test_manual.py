"""Every `holdover` command that the manual shows, with training cut short, and its Python."""

import re
import shlex
import shutil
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


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("holdover ")]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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
    page = ROOT / "docs/agents.md"
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/my_parts.py").write_text(blocks(page, "python")[0])
    Path("mine/experiment/reach_huber.yaml").write_text(blocks(page, "yaml")[0])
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
    if re.search("diffusion|shortcut|digits|images|wbc|yolo|sorting|simclr", line):
        return [*words, "epochs=1", *["batch_size=4"] * ("photos" in line)]
    if re.search("=(ppo|pqn|minatar)", line):
        return [*words, "epochs=1", "rl.cycles_per_epoch=1", "eval.episodes=1"]
    return [*words, *SHORT_RL, "agent.hidden=[8]"]


@pytest.mark.slow
@pytest.mark.usefixtures("a_users_files")
@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.stem)
def test_the_commands_of_a_page_run(page, spawn):
    for words in commands(page):
        job = spawn(*map(filled_in, shortened(words)))
        said = job.communicate()[1]
        assert job.returncode == 0, f"{words}: {said}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_python_of_a_page_runs(page, tiny, my_envs, my_parts, cli):
    Image.new("L", (8, 8)).save("seven.png")
    if page.stem == "compare":
        assert (
            cli(
                "train",
                "-m",
                *tiny,
                "experiment=fetch_reach",
                "env.id=FetchReach-v4",
                "agent=ddpg,td3",
                "run_dir=sweep",
            ).code
            == 0
        )
        Path("old-logs").mkdir()
        Path("old-logs/progress.csv").write_text("time/total_timesteps,eval/success_rate\n50,0.5\n")
    readers_own = {
        "holdover": holdover,
        "Run": holdover.tasks.Run,
        "MyNet": partial(my_parts.SmallNet, 10),
        "MyEnv": partial(gymnasium.make, "Pendulum-v1"),
        "my_denoiser": lambda noisy, t: 0 * noisy,
    }
    for block in blocks(page, "python"):
        exec(block.replace('"experiment=gym"', f'"experiment=gym", *{SHORT_RL}'), readers_own)
