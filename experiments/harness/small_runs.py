"""A tiny run of each task, and its data, for the checks that every task must pass."""

from pathlib import Path

import numpy as np
from PIL import Image

from holdover.cli import main as command

SPLIT = "data.size=8 batch_size=4 data.val_fraction=0.25 data.test_fraction=0"
PHOTOS = f"data.path=photos {SPLIT}"
SMALL_RUNS = {
    "classify": f"experiment=images model=crnn model.hidden=4 model.strips=2 ema=0.9 {PHOTOS}",
    "detect": f"experiment=wbc_detect model=gru model.hidden=4 model.strips=2 {PHOTOS}",
    "diffuse": f"experiment=diffusion_digits data=folder model.widths=[8] noise.steps=20 {PHOTOS} "
    "sample.steps=2",
    "reinforce": "experiment=fetch_push agent=sac_auto agent.hidden=[8] batch_size=8 "
    "replay.capacity=100 replay.prioritized=true rl.cycles_per_epoch=2 rl.steps_per_cycle=10 "
    "rl.updates_per_cycle=2 rl.random_steps=10 eval.episodes=1 env.max_episode_steps=5",
    "regress": "experiment=images task=regress model=gru model.hidden=4 model.strips=2 "
    f"data=table data.labels=places.csv {PHOTOS}",
    "segment": f"experiment=wbc_segment model.widths=[4] data.masks=masks {PHOTOS}",
    "yolo": f"experiment=yolo_finetune init_from=detector model.freeze=0 {PHOTOS}",
}
# These have layers, buffers or state in the trainer that the first run of their task lacks.
SMALL_VARIANTS = {
    "vit": "experiment=images model=vit model.depth=1 model.width=4 model.layer_decay=0.5 "
    f"schedule=plateau accumulate=2 {PHOTOS} data.size=[8,12] data.fit=letterbox",
    "convnext": "experiment=images model=convnext model.depths=[1] model.widths=[3] "
    f"augment.resized_crop=0.5 {PHOTOS} data.size=[4,8] data.fit=crop",
    "points": "experiment=diffusion_points model.width=8 model.depth=1 sample.steps=2 "
    "data.path=places.csv batch_size=4 data.val_fraction=0.25 data.test_fraction=0",
    "dit": "experiment=diffusion_digits data=folder model=dit model.width=8 model.depth=1 "
    f"noise=edm {PHOTOS} sample.steps=2",
}
_CYCLES = (
    "agent.hidden=[8] batch_size=8 replay.capacity=100 replay.n_step=2 rl.cycles_per_epoch=2 "
    "rl.steps_per_cycle=10 rl.updates_per_cycle=3 rl.random_steps=10 eval.episodes=1 "
    "env.max_episode_steps=5"
)
_ROLLOUTS = (
    "agent={hidden:[4],rollout_steps:4,passes:1,minibatches:2} rl.envs=2 rl.steps_per_cycle=8 "
    "rl.cycles_per_epoch=2 eval.episodes=1 env.max_episode_steps=5"
)
# These agents' states are laid out differently from that of the run called `reinforce`.
SMALL_AGENTS = {
    "tqc": f"experiment=pendulum agent=tqc agent.quantiles=3 ema=0.9 {_CYCLES}",
    "crossq": f"experiment=pendulum agent=crossq agent.renorm_warmup=4 {_CYCLES}",
    "xqc": f"experiment=pendulum agent=xqc agent.atoms=5 {_CYCLES}",
    "dqn": f"experiment=cartpole {_CYCLES}",
    "memory_and_masks": "experiment=cartpole env.id=Taxi-v4 agent.memory=gru agent.memory_size=2 "
    f"replay.window=3 {_CYCLES} agent.hidden=[2] replay.capacity=40",
    "ppo": f"experiment=ppo {_ROLLOUTS}",
    "ppo_on_simulators": f"experiment=ppo env.id=Pendulum-v1 {_ROLLOUTS}",
}
_CLASSIFIER = (
    "[net] height=4 width=4 channels=3 [conv] filters=2 size=3 batch_normalize=1 "
    "[connected] output=3 [softmax]"
)
_DETECTOR = (
    "[net] height=8 width=8 channels=3 [conv] filters=2 size=3 stride=2 pad=1 batch_normalize=1 "
    "[conv] filters=6 size=1 activation=linear [yolo] classes=1 anchors=4,4"
)


def prepare() -> None:
    """Writes into the working folder all that the runs read."""
    _paint()
    _import("darknet", _CLASSIFIER, weights=2 * (4 + 27) + 3 * (1 + 8))
    _import("detector", _DETECTOR, weights=2 * (4 + 27) + 6 * (1 + 2))


def _paint() -> None:
    """Eight photos of a red or a blue square, each with its box, its mask and its place."""
    rng, rows = np.random.default_rng(0), ["image,label"]
    for number in range(8):
        label, left = number % 2, number // 2
        pixels, mask = rng.integers(0, 60, (8, 8, 3), np.uint8), np.zeros((8, 8), np.uint8)
        pixels[2:6, left : left + 4, 2 * label] = mask[2:6, left : left + 4] = 255
        name = Path(("red", "blue")[label], f"{number}.png")
        for folder, picture in ("photos", pixels), ("masks", mask):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(folder / name)
        ("photos" / name).with_suffix(".txt").write_text(f"{label} {(left + 2) / 8} 0.5 0.5 0.5\n")
        rows.append(f"{name.name},{left}")
    Path("places.csv").write_text("\n".join(rows) + "\n")


def _import(name: str, cfg: str, *, weights: int) -> None:
    Path("net.cfg").write_text(cfg.replace(" ", "\n"))
    values = np.random.default_rng(0).uniform(0.1, 0.5, weights)
    Path("net.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + np.float32(values).data)
    assert command(["import-darknet", "net.cfg", "net.weights", "--out", name]) == 0
