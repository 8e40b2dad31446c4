"""What ran: the `code` of run.json, which sets runs apart in `compare` and which `resume` checks.

It holds a digest of Holdover's source and of each file of the user's that the run's parts reach,
and the values that a part named by `_target_` reads. An object's values stand in the config.
"""

import ast
import functools
import importlib
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from holdover.config import environment, user_code
from holdover.config.captured import CODE, Reading, code_digest, digest, is_users, nested_codes
from holdover.config.objects import Objects

HOLDOVER = "holdover"

# These run on the host, where the environment tells them about the job: its id, or where data lie.
_ON_THE_HOST = ("callbacks", "data", "env", "wrappers", "task")


class Part(NamedTuple):
    """A part of the user's, with its top section and, unless it is an object, its name."""

    section: str
    target: str | None
    reading: Reading


class _Source(NamedTuple):
    digest: str
    imports: set[str]
    codes: set[str]  # the digest of each function's code


_sources: dict[str, tuple[ModuleSpec, _Source]] = {}
_values_when_traced: dict[tuple[int, Any], Any] = {}


def own_parts(config: Mapping[str, Any], objects: Objects) -> list[Part]:
    """Imports what the config names, so a stored config must have passed the check for trust."""
    parts = [Part(name, None, Reading(thing)) for name, thing in objects.items()]
    for key, target in user_code.targets(config):
        # A part that cannot be imported is left to the build, which explains why.
        with suppress(Exception):
            if key == "env.id":
                thing: Any = importlib.import_module(target.partition(":")[0])
            else:
                thing = pkgutil.resolve_name(target)
            parts.append(Part(key.partition(".")[0], target, Reading(thing)))
    return parts + _registered_environment(config)


def code_of(parts: Iterable[Part], config: Mapping[str, Any]) -> dict[str, str]:
    """The run's `code`. `config` is as it is stored, with `${oc.env:...}` unresolved."""
    code, variables = {HOLDOVER: _own_digest()}, environment.variables_in(config)
    for section, target, reading in parts:
        named = _modules_in(target) if target else []
        sources = _reached([*reading.modules, *named])
        code |= {file: source.digest for file, source in sources.items()}
        if section not in _ON_THE_HOST and reading.words & {"environ", "getenv"}:
            variables |= reading.words & os.environ.keys()
        # A callback's values are mostly a tracker's, such as the time at which it started.
        if target and section != "callbacks" and reading.modules:
            code |= {f"{target}.{path}": str(value) for path, value in reading.values.items()}
        in_files = set().union(*(source.codes for source in sources.values()))
        # A notebook has no file, and a file may have been edited since it was imported.
        if target and any(code_digest([each]) not in in_files for each in reading.codes):
            code[f"{target}.{CODE}"] = code_digest(reading.codes)
    return code | environment.digests(variables)


def changes(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """What the user has changed, with the files first. A newer Holdover is no such change."""
    names = [name for name in then if name != HOLDOVER and now.get(name, then[name]) != then[name]]
    if then:  # A run from before this record has nothing to compare with.
        names += _outside_files(then) ^ _outside_files(now)
    return sorted(names, key=lambda name: not name.endswith(".py"))


def have_changed_in_place(parts: Iterable[Part]) -> bool:
    """Whether a name that these parts read has another value than in an earlier run.

    A function stays equal to itself when that happens, so a cache would go on with its old trace.
    """
    now = {
        place: value
        for section, _, reading in parts
        if section not in ("callbacks", "data", "metrics")
        for place, value in reading.places()
    }
    has_changed = any(_values_when_traced.get(place, now[place]) != now[place] for place in now)
    _values_when_traced.update(now)
    return has_changed


def _outside_files(code: Mapping[str, str]) -> set[str]:
    """The parts that have a digest of their own, because no file holds their code."""
    return {name.rpartition(".")[0] for name in code if re.search(r"\.code3\d+$", name)}


def _registered_environment(config: Mapping[str, Any]) -> list[Part]:
    """The class behind an `env.id` that the user's own code has registered with Gymnasium."""
    section, gymnasium = config.get("env"), sys.modules.get("gymnasium")
    name = str(section.get("id")).rpartition(":")[2] if isinstance(section, Mapping) else None
    spec = gymnasium.registry.get(name) if gymnasium else None
    if spec is None:
        return []
    make = spec.entry_point
    if isinstance(make, str) and _is_users_package(make.partition(":")[0]):
        with suppress(Exception):
            make = pkgutil.resolve_name(make)
    if not callable(make):
        return []
    return [Part("env", name, Reading(functools.partial(make, **spec.kwargs)))]


def _reached(modules: list[str]) -> dict[str, _Source]:
    """The user's files among these modules and all that they import, by their relative names.

    It follows the import statements and not `sys.modules`, which also holds what other runs used.
    """
    found, asked = {}, {"__main__"}  # A script holds the seed, so only what its parts reach counts.
    while modules:
        name = modules.pop()
        if name in asked:
            continue
        asked.add(name)
        spec = _users_spec(name)
        if spec and spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file():
            ending = "/__init__.py" if spec.submodule_search_locations else ".py"
            source = found[name.replace(".", "/") + ending] = _source_as_imported(spec)
            modules += source.imports
    return dict(sorted(found.items()))


def _users_spec(name: str) -> ModuleSpec | None:
    with suppress(Exception):  # Finding a module runs its package, which may raise anything.
        return find_spec(name) if _is_users_package(name) else None
    return None


def _is_users_package(module: str) -> bool:
    package = module.partition(".")[0]
    with suppress(ImportError, ValueError):
        if (spec := find_spec(package)) and package not in sys.stdlib_module_names:
            return is_users(package, next(iter(spec.submodule_search_locations or ()), spec.origin))
    return False


def _source_as_imported(spec: ModuleSpec) -> _Source:
    """A process keeps the code that it has imported, so only a reload reads a file again."""
    if spec.name not in _sources or _sources[spec.name][0] is not spec:
        _sources[spec.name] = spec, _read(spec)
    return _sources[spec.name][1]


def _read(spec: ModuleSpec) -> _Source:
    """The digest leaves out comments and layout, which change no result."""
    text = SourceFileLoader(spec.name, str(spec.origin)).get_data(str(spec.origin))
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has given them already.
            tree = ast.parse(text)
            compiled = compile(tree, spec.name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return _Source(digest(text), set(), set())
    codes = {code_digest([each]) for each in nested_codes(compiled)}
    return _Source(digest(list(_essence(tree))), set(_imports(tree, spec.parent or "")), codes)


def _essence(node: Any) -> Iterator[Any]:
    """A syntax tree without docstrings and empty fields, so that every Python gives the same."""
    match node:
        case ast.Expr(value=ast.Constant(value=str())) | ast.Constant(value=""):
            return
        case ast.Constant():
            yield node.value
        case ast.AST():
            yield type(node).__name__
            for name, value in ast.iter_fields(node):
                if inner := [] if value is None else list(_essence(value)):
                    yield name, inner
        case list():
            for each in node:
                yield from _essence(each)
        case _:
            yield node


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _modules_in(alias.name)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    yield from _modules_in(f"{module}.{alias.name}")


def _modules_in(name: str) -> list[str]:
    """What `a.b.c` may import: a, a.b and a.b.c."""
    steps = name.partition(":")[0].split(".")
    return [".".join(steps[: count + 1]) for count in range(len(steps))]


@functools.cache
def _own_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([file.read_bytes().replace(b"\r\n", b"\n") for file in files])
