"""Turns what an older release stored into today's names and values, as it is read."""

from collections.abc import Mapping
from typing import Any

_IMAGE_TASKS = ("classify", "regress", "segment", "detect", "yolo", "diffuse")

# The tasks that have a key, its section, its old name and its new one.
_RENAMED: list[tuple[tuple[str, ...], str, str, str]] = [
    (("yolo",), "loss", "iou_normalizer", "box_weight"),
    (("yolo",), "loss", "obj_normalizer", "objectness_weight"),
    (("yolo",), "loss", "cls_normalizer", "class_weight"),
]

# The tasks that have a key, its section, its name, and the value that runs without it behaved as.
_BEFORE_THE_KEY: list[tuple[tuple[str, ...], str, str, Any]] = [
    (_IMAGE_TASKS, "data", "split_version", 1),
    (("reinforce",), "replay", "n_step", 1),
    (("reinforce",), "env", "success", "last"),
    (("reinforce",), "env", "lean_step", True),
    (("reinforce",), "rl", "random_decay", 0),
]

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

    def entries(tasks: tuple[str, ...], section: str) -> dict[str, Any]:
        found = config.get(section)
        return found if config.get("task") in tasks and isinstance(found, dict) else {}

    if entries(("reinforce",), "agent").get("_target_") == "holdover.rl.Agent":
        config["agent"]["_target_"] = "holdover.tasks.reinforce.stored_mix.Mix"
    for tasks, section, old, new in _RENAMED:
        if old in entries(tasks, section):
            config[section][new] = config[section].pop(old)
    for tasks, section, key, value in _BEFORE_THE_KEY:
        entries(tasks, section).setdefault(key, value)
    return config


def migrated_directions(info: Mapping[str, Any]) -> dict[str, bool]:
    """The `metrics` of a run.json, with those that its release did not declare."""
    declared = info.get("metrics")
    declared = declared if isinstance(declared, dict) else _FIRST_DIRECTIONS
    return declared if "code" in info else _JUDGED | declared
