"""public.txt lists what is exported, so that a change to it shows in review.

Running this file writes the list again. Where the user docs show a name that has changed or gone,
CHANGELOG.md must give the upgrade step.
"""

import argparse
import inspect
from pathlib import Path
from typing import get_origin

import flax.linen as nn
import yaml

import holdover
from holdover.cli import _COMMANDS
from holdover.comparison.comparison import Comparison
from holdover.config.compose import conf_folder
from holdover.sweeps.python import Sweep
from holdover.tasks.classify.run import ClassifierRun
from holdover.tasks.darknet.run import ImportedClassifier, ImportedDetector
from holdover.tasks.detect.run import TrainedDetector
from holdover.tasks.diffuse.run import DiffusionRun
from holdover.tasks.regress.run import RegressorRun
from holdover.tasks.reinforce.run import AgentRun
from holdover.tasks.segment.run import SegmenterRun
from holdover.tasks.yolo.run import YoloRun
from holdover.trees import flatten

MODULES = holdover, holdover.diffusion, holdover.layers, holdover.rl, holdover.schedules
MODULES += holdover.tasks, holdover.vision
RUNS = AgentRun, ClassifierRun, DiffusionRun, ImportedClassifier, ImportedDetector, TrainedDetector
RUNS += RegressorRun, SegmenterRun, YoloRun
RECORD = Path(__file__).with_name("public.txt")


def parameters(thing):
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return None
    if get_origin(thing) or getattr(thing, "_is_protocol", False):  # These are never called.
        return None
    found = inspect.signature(thing).parameters
    if inspect.isclass(thing) and issubclass(thing, nn.Module):  # Flax adds fields of its own.
        found = {name: found[name] for name in inspect.get_annotations(thing) if name in found}
    return {name: p for name, p in found.items() if name != "self" and not name.startswith("_")}


def python_names():
    for module in MODULES:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", parameters(getattr(module, name))
    for given in (*RUNS, Comparison, Sweep):
        for name, thing in inspect.getmembers(given):
            if not name.startswith("_"):
                yield f"{given.__name__}.{name}", parameters(thing)


def flags():
    for name, command in _COMMANDS.items():
        command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        options = [flag for action in parser._actions for flag in action.option_strings]
        yield " ".join(["holdover", name, *options])


def config_keys():
    """An experiment only sets keys that other files define."""
    for path in sorted(conf_folder().rglob("*.yaml")):
        entries = {} if path.parent.name == "experiment" else yaml.safe_load(path.read_text()) or {}
        keys = [key for key in flatten(entries) if key != "defaults"]
        yield " ".join([path.relative_to(conf_folder()).as_posix(), *keys])


def todays_lines():
    python = [n if given is None else f"{n}({', '.join(given)})" for n, given in python_names()]
    return [*python, *flags(), *config_keys()]


def test_the_record_lists_what_is_public():
    assert RECORD.read_text().splitlines() == todays_lines()


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in todays_lines()))
