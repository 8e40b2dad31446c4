"""Turns what an older release stored into today's names and values, as it is read."""

from collections.abc import Mapping
from typing import Any

_IMAGE_TASKS = ("classify", "regress", "segment", "detect", "yolo", "diffuse")

# Each of YOLO's loss weights, by its old name.
_YOLO_WEIGHTS = {
    "iou_normalizer": "box_weight",
    "obj_normalizer": "objectness_weight",
    "cls_normalizer": "class_weight",
}

# The keys that are newer than some stored runs, with the values that those runs behaved as.
_BEFORE_THE_KEY: dict[tuple[str, ...], dict[str, dict[str, Any]]] = {
    _IMAGE_TASKS: {
        "data": {"split_version": 1, "fit": "stretch"},
        "augment": {"rotate": 0.0, "hue": 0.0, "mixup": 0.0},
    },
    ("reinforce",): {
        "replay": {"n_step": 1},
        "env": {"success": "last", "lean_step": True},
        "rl": {"random_decay": 0},
    },
}

# Which way is better, for the figures whose direction an older run.json lacks.
_FIRST_DIRECTIONS = {
    **dict.fromkeys(("success_rate", "return"), True),
    **dict.fromkeys(("val_accuracy", "val_macro_f1", "val_ap50", "val_map50"), True),
    **dict.fromkeys(("train_loss", "val_loss", "critic_loss", "actor_loss"), False),
}
_JUDGED = {"frechet_distance": False, "precision": True, "recall": True, "label_accuracy": True}


def migrated_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run's or a sweep's job's config, in today's keys. It trains as it did."""
    config = {key: dict(x) if isinstance(x, dict) else x for key, x in stored.items()}
    task, data, agent = config.get("task"), _section(config, "data"), _section(config, "agent")
    if "checkpoint" in config:  # An imported model has none of the keys of training.
        config.setdefault("matmul_precision", "default")
        config.setdefault("init_checkpoint", "last")
        config.setdefault("distributed", False)
    if {"devices", "ema"} <= config.keys():  # Every task that takes gradient steps has both.
        config.setdefault("accumulate", 1)
    for tasks, sections in _BEFORE_THE_KEY.items():
        for name, values in sections.items() if task in tasks else ():
            section = _section(config, name)
            section |= {key: value for key, value in values.items() if key not in section}
    if task in _IMAGE_TASKS and data.get("name") == "boxes":
        data.setdefault("stratify", "first_box")
    if task == "diffuse" and "times" not in _section(config, "diffusion"):
        _section(config, "diffusion")["times"] = None
        if data.get("val_fraction") != 0:  # Its checkpoints were ranked before samples were scored.
            config["best_by"] = config.get("best_by") or "val_loss"
    loss = _section(config, "loss")
    if task == "yolo" and loss:
        config["loss"] = {_YOLO_WEIGHTS.get(key, key): value for key, value in loss.items()}
    if agent.get("_target_") == "holdover.rl.Agent":
        agent["_target_"] = "holdover.tasks.reinforce.stored_mix.Mix"
    return config


def with_trained_optimizer(config: dict[str, Any], info: Mapping[str, Any]) -> dict[str, Any]:
    """An older run built a user's optimiser for a rate of 1, and its state is of that kind."""
    optimizer = _section(config, "optimizer")
    if _is_older(info) and (optimizer.get("_target_") or "given" in optimizer):
        return config | {"optimizer": optimizer | {"unit_rate": True}}
    return config


def migrated_directions(info: Mapping[str, Any]) -> dict[str, bool]:
    """The `metrics` of a run.json, with those that its release did not declare."""
    declared = info.get("metrics")
    declared = declared if isinstance(declared, dict) else _FIRST_DIRECTIONS
    return _JUDGED | declared if _is_older(info) else declared


def _is_older(info: Mapping[str, Any]) -> bool:
    return "code" not in info


def _section(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    section = config.get(name)
    return section if isinstance(section, dict) else {}
