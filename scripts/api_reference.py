"""The references of the commands and of the Python API, as Markdown, from their own help texts."""

import argparse
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import flax.linen as nn
from config_reference import table

import holdover
from holdover.cli import _COMMANDS

MODULES = ("rl", "diffusion", "layers", "schedules", "tasks", "vision")
# What `train`, `load`, `sweep` and `compare` return. Users call their methods, but never make one.
RESULTS = (
    "tasks.run.Run",
    "tasks.classify.run.ClassifierRun",
    "tasks.regress.run.RegressorRun",
    "tasks.segment.run.SegmenterRun",
    "tasks.yolo.run.YoloRun",
    "tasks.detect.run.TrainedDetector",
    "tasks.darknet.run.ImportedDetector",
    "tasks.darknet.run.ImportedClassifier",
    "tasks.reinforce.run.AgentRun",
    "tasks.diffuse.run.DiffusionRun",
    "sweeps.python.Sweep",
    "comparison.comparison.Comparison",
)
SECTION = re.compile(r"^(Args|Attributes|Raises|Returns|examples):\n((?: +.*\n?)+)", re.MULTILINE)


def prose(text: str) -> str:
    """Outside backticks and indented formulas, a docstring's `*`, `[` and `<` are plain text."""
    parts = re.split(r"(`[^`]*`|(?<=\n\n)(?: {4}.*\n?)+)", text)
    parts[::2] = [re.sub(r"([*\[])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def section(title: str, body: str) -> str:
    body = textwrap.dedent(body).strip()
    if title == "examples":
        return f"```text\n{body}\n```\n"
    if title == "Returns":
        return f"**Returns:** {prose(body)}\n"
    entries = [" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body)]
    heading = {"Args": "argument", "Attributes": "attribute", "Raises": "raises"}[title]
    return table((heading, "meaning"), [(f"`{name}`", prose(text)) for name, _, text in entries])


def described(thing: Any) -> str:
    """A docstring in Google's style, with its lists of arguments as tables."""
    parts = SECTION.split(inspect.getdoc(thing) or "")
    texts, titles, bodies = parts[::3], parts[1::3], parts[2::3]
    sections = [*map(section, titles, bodies), ""]
    return "".join(f"{prose(text)}\n{more}\n" for text, more in zip(texts, sections, strict=True))


def commands() -> Iterator[str]:
    for name, command in _COMMANDS.items():
        parser = argparse.ArgumentParser(prog=f"holdover {name}", add_help=False)
        command.add_arguments(parser)
        usage = " ".join(parser.format_usage().split()[1:])
        yield f"## holdover {name}\n\n```text\n{wrapped(usage)}\n```\n\n{described(command.run)}"
        rows = [(f"`{spelling(action)}`", help_of(action)) for action in parser._actions]
        if rows:
            yield table(("argument", "meaning"), rows)


def spelling(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return f"{', '.join(action.option_strings)} {'' if action.nargs == 0 else value}".strip()


def help_of(action: argparse.Action) -> str:
    return prose((action.help or "").replace("%%", "%"))


def wrapped(text: str) -> str:
    return textwrap.fill(text, 96, subsequent_indent="    ", break_on_hyphens=False)


def parameter(given: inspect.Parameter) -> str:
    """Without its type, which the text gives, and with a default only where that reads as code."""
    plain = given.replace(annotation=given.empty)
    if given.default is given.empty or "<" not in repr(given.default):
        return str(plain)
    return f"{given.name}={getattr(given.default, '__name__', '...')}"


def signature(name: str, thing: Any) -> str:
    found = dict(inspect.signature(thing).parameters)
    if inspect.isclass(thing) and issubclass(thing, nn.Module):  # Flax adds these two.
        found = {key: value for key, value in found.items() if key not in ("parent", "name")}
    shown = [given for key, given in found.items() if key != "self" and not key.startswith("_")]
    words, kinds = [*map(parameter, shown)], [given.kind for given in shown]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        words.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return f"{name}({', '.join(words)})"


def is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("holdover")


def members(owner: type, listed: list[Any]) -> Iterator[str]:
    """Its documented methods and properties, but for those of a base class on the same page."""
    bases = [base for base in owner.__mro__[1:] if base in listed]
    if bases:
        yield f"It also has all that [`{bases[0].__name__}`](#{bases[0].__name__}) has.\n"
    inherited = bases[0].__mro__ if bases else ()
    own = [base for base in owner.__mro__ if is_ours(base) and base not in inherited]
    found = {name: member for base in own[::-1] for name, member in vars(base).items()}
    for name, member in found.items():
        is_property = isinstance(member, property | cached_property)
        member = getattr(member, "__func__", member)
        is_public = not name.startswith("_") or name == "__call__"
        is_method = inspect.isfunction(member) and is_ours(member)
        if is_public and (is_property or is_method) and member.__doc__:
            title = name if is_property else signature(name, member)
            yield f"**`.{title}`**\n\n{described(member)}"


def entry(name: str, thing: Any, listed: list[Any], *, is_called: bool = True) -> Iterator[str]:
    yield f"## {name} {{#{name}}}\n"  # By default, `rl.TD3` and `rl.td3` would share an anchor.
    if not (inspect.isclass(thing) or inspect.isfunction(thing)):
        yield f"A name for the type `{thing}`.\n"
        return
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if is_called and not is_error and not getattr(thing, "_is_protocol", False):
        yield f"```python\n{wrapped(signature(name, thing))}\n```\n"
    yield described(thing)
    if inspect.isclass(thing):
        yield from members(thing, listed)


def module_page(module: Any) -> Iterator[str]:
    yield f"# {module.__name__}\n\n{described(module)}"
    things = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, thing in things.items():
        if not inspect.ismodule(thing):
            yield from entry(name, thing, [*things.values()])


def results_page() -> Iterator[str]:
    yield "# Runs, sweeps and comparisons\n\nWhat `train`, `load`, `sweep` and `compare` return.\n"
    homes = [f"holdover.{name}".rpartition(".") for name in RESULTS]
    classes = [getattr(importlib.import_module(home), name) for home, _, name in homes]
    for result in classes:
        yield from entry(result.__name__, result, classes, is_called=False)


def api_pages() -> dict[str, str]:
    pages = {"holdover": module_page(holdover), "results": results_page()}
    pages |= {name: module_page(getattr(holdover, name)) for name in MODULES}
    return {f"api/{name}.md": "\n".join(parts) for name, parts in pages.items()}
