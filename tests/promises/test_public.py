"""Programs are written against the lines of public.txt, so no line is ever changed or removed.

Running this file appends a line for each thing that is new, or has new arguments, flags or keys.
"""

import argparse
import inspect
import re
from pathlib import Path
from typing import get_origin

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
from holdover.tasks.regress.run import RegressorRun
from holdover.tasks.reinforce.run import AgentRun
from holdover.tasks.segment.run import SegmenterRun
from holdover.tasks.yolo.run import YoloRun
from holdover.trees import flatten

MODULES = holdover, holdover.diffusion, holdover.layers, holdover.rl, holdover.schedules
MODULES += (holdover.tasks,)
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
    for given in (*RUNS, Comparison):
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


def promises(line):
    """The thing that a line names, and that thing with each of its arguments, flags or keys."""
    name, *parts = re.findall(r"^holdover [\w-]+|[^ (),]+", line)
    return {name, *(f"{name}: {part}" for part in parts)}


def all_promises(lines):
    return set().union(*map(promises, lines))


def unrecorded():
    recorded = all_promises(RECORD.read_text().splitlines())
    return [line for line in todays_lines() if not promises(line) <= recorded]


def test_all_that_is_on_record_is_still_there():
    assert all_promises(RECORD.read_text().splitlines()) - all_promises(todays_lines()) == set()


def test_an_argument_that_can_be_passed_by_position_keeps_its_place():
    today = dict(python_names())
    for name, listed in re.findall(r"^(\S+)\((.+)\)$", RECORD.read_text(), re.MULTILINE):
        by_position = [n for n, p in today[name].items() if p.kind <= p.VAR_POSITIONAL]
        recorded = [argument for argument in listed.split(", ") if argument in by_position]
        assert by_position[: len(recorded)] == recorded, name


def test_all_that_is_public_is_on_record():
    assert unrecorded() == []


if __name__ == "__main__":
    RECORD.write_text(RECORD.read_text() + "".join(f"{line}\n" for line in unrecorded()))
