"""Programs are written against the lines of public.txt. Add to them, and never take one away."""

import argparse
import inspect
from pathlib import Path

import flax.linen as nn
import yaml

import holdover
from holdover.cli import _COMMANDS
from holdover.comparison.comparison import Comparison
from holdover.config.compose import conf_folder
from holdover.tasks.classify.run import ClassifierRun
from holdover.tasks.darknet.run import ImportedClassifier, ImportedDetector
from holdover.tasks.detect.run import TrainedDetector
from holdover.tasks.diffuse.run import DiffusionRun
from holdover.tasks.reinforce.run import AgentRun
from holdover.trees import flatten

MODULES = holdover, holdover.diffusion, holdover.layers, holdover.rl, holdover.schedules
MODULES += (holdover.tasks,)
RUNS = AgentRun, ClassifierRun, DiffusionRun, ImportedClassifier, ImportedDetector, TrainedDetector


def with_arguments(name, thing):
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    is_layer = inspect.isclass(thing) and issubclass(
        thing, nn.Module
    )  # Flax adds fields of its own
    names = inspect.get_annotations(thing) if is_layer else inspect.signature(thing).parameters
    return f"{name}({', '.join(n for n in names if n != 'self' and not n.startswith('_'))})"


def python_names():
    for module in MODULES:
        for name in module.__all__:
            yield with_arguments(f"{module.__name__}.{name}", getattr(module, name))
    for given in (*RUNS, Comparison):
        for name, thing in inspect.getmembers(given):
            if not name.startswith("_"):
                yield with_arguments(f"{given.__name__}.{name}", thing)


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


def test_the_public_surface_is_the_one_on_record():
    recorded = Path(__file__).with_name("public.txt").read_text().splitlines()
    assert [*python_names(), *flags(), *config_keys()] == recorded


if __name__ == "__main__":
    print(*python_names(), *flags(), *config_keys(), sep="\n")
