"""From overrides in Hydra's grammar to a plain dict. The schema, not Hydra, judges the keys."""

import copy
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from holdover.config.environment import with_lookups
from holdover.config.hydra_internals import Hydra, group_options, new_hydra, users_files
from holdover.errors import UserError, suggest
from holdover.trees import flatten

PRIMARY = "config"
_DEEPEST = 32  # levels of brackets and dots in one override
_PATH_KEYS = (
    "run_dir",
    "data.path",
    "data.labels",
    "data.masks",
    "data.group",
    "data.names",
    "model.pretrained",
    "noise.betas",
    "judge",
    "init_from",
    "replay.preload",
    "hydra.sweep.dir",
)
_EXTRAS = {  # Hydra offers these options only once a plugin is installed.
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/submitit_local": "slurm",
    "hydra/launcher/submitit_slurm": "slurm",
}


def conf_folder() -> Path:
    """The copy inside an installed package, or else the checkout's own."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def make_hydra(config_dir: Path | None) -> Hydra:
    if config_dir is not None and not config_dir.is_dir():
        raise UserError(f"--config-dir: there is no folder {config_dir}")
    return new_hydra(conf_folder(), config_dir)


def compose(overrides: Sequence[str], config_dir: Path | None = None) -> dict[str, Any]:
    """The config of one run, with each `${...}` resolved unless it may be a secret."""
    hydra = make_hydra(config_dir)
    for override in map(parse, overrides):
        if override.is_sweep_override():
            raise UserError(
                f"{override.input_line} lists several values; sweep them with `holdover train -m`, "
                "or write a list as [a,b]"
            )
        if override.is_hydra_override():
            raise UserError(
                f"{override.input_line} is only for sweeps; add -m, or name a folder by run_dir="
            )
    with one_line_errors():
        composed = hydra.compose_config(PRIMARY, for_hydra(overrides, hydra), RunMode.RUN)
        if composed.hydra.mode == RunMode.MULTIRUN or composed.hydra.sweeper.get("params"):
            raise UserError(
                "hydra.sweeper: this config is a sweep; run it with `holdover train -m`"
            )
    return plain(composed, hydra)


def option_defaults(group: str, entries: dict[str, Any], config_dir: Path | None) -> dict[str, Any]:
    """The keys of the option that a config chose from a group, as they are with no experiment."""
    section, hydra = entries.get(group), make_hydra(config_dir)
    name = section.get("name") if isinstance(section, dict) else None
    if name not in group_options(hydra, group):
        return {}
    with one_line_errors():
        alone = hydra.compose_config(f"{group}/{name}", [], RunMode.RUN)
    return flatten({group: OmegaConf.to_container(alone[group])})


def plain(composed: DictConfig, hydra: Hydra) -> dict[str, Any]:
    """All but the `hydra` section, resolved."""
    with resolving(composed):
        own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        entries: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        written: Any = OmegaConf.to_container(own)
        entries = with_lookups(entries, written)
    if isinstance(entries.get("experiment"), dict):
        raise UserError("experiment: its file needs the line `# @package _global_` at its top")
    lines: Any = OmegaConf.to_container(composed.hydra.overrides.task)
    typed = {each.key_or_group: each.value() for each in map(parse, lines) if not each.is_delete()}
    chosen = composed.hydra.runtime.choices
    if options := _own_options(chosen, entries):
        entries["own_options"] = options
    choices = tuple(line for line in lines if is_group(hydra, parse(line).key_or_group))
    if in_files := _in_own_files(hydra, choices, chosen.get("experiment")):
        entries["in_own_files"] = list(in_files)
    return {"experiment": chosen.get("experiment"), **entries, "typed": list(flatten(typed))}


@lru_cache(maxsize=256)  # The jobs of a sweep share their keys.
def is_group(hydra: Hydra, key: str) -> bool:
    return "." not in key and bool(group_options(hydra, key))


@lru_cache(maxsize=256)  # They mostly share their choices too.
def _in_own_files(hydra: Hydra, choices: tuple[str, ...], experiment: str) -> tuple[str, ...]:
    """The keys that the user's files set for the options in use.

    An experiment's keys may be meant for other options, where the command line chooses those, or
    another experiment that builds on it.
    """
    with one_line_errors():
        files = users_files(hydra, PRIMARY, choices)
    replaced = tuple(f"{parse(line).key_or_group}." for line in choices)
    of_experiment = [
        k for k in files.get(f"experiment/{experiment}", ()) if not k.startswith(replaced)
    ]
    of_options = [
        key for path in files if not path.startswith("experiment/") for key in files[path]
    ]
    return (*of_experiment, *of_options)


def _own_options(chosen: Mapping[str, Any], entries: dict[str, Any]) -> dict[str, str]:
    """The user's options that would otherwise go by the name of the built-in part that they set."""
    return {
        group: str(chosen[group])
        for group, section in entries.items()
        if group in chosen
        and isinstance(section, dict)
        and "name" in section
        and not section.get("_target_")
        and (conf_folder() / group).is_dir()
        and not (conf_folder() / group / f"{chosen[group]}.yaml").is_file()
    }


@contextmanager
def resolving(composed: DictConfig) -> Iterator[None]:
    """Makes `${hydra:...}` refer to this config, and a faulty `${...}` cost one line."""
    outer = HydraConfig.instance().cfg
    try:
        with one_line_errors():
            HydraConfig.instance().cfg = composed  # type: ignore[assignment]
            yield
    finally:
        HydraConfig.instance().cfg = outer


def for_hydra(overrides: Sequence[str], hydra: Hydra, *, sweep: bool = False) -> list[str]:
    """Checks each choice of a group, and lets every other key through to the schema."""
    lines = []
    for override in (parse(text, sweep=sweep) for text in overrides):
        line, key = str(override.input_line), override.key_or_group
        options = group_options(hydra, key) if "." not in key else []
        if options:
            _check_choice(override, options)
            glob: Any = override.value()
            if isinstance(glob, Glob):
                matches = glob.filter(_public(options))
                if not matches:
                    raise UserError(f"{line} matches nothing; {suggest('', _public(options))}")
                line = f"{override.get_key_element()}={','.join(matches)}"
        elif not (override.is_delete() or override.is_hydra_override()):
            line = "++" + line.lstrip("+")
        lines.append(line)
    return lines


def parse(text: str, *, sweep: bool = False) -> Override:
    """Reads one override. A path, or other text that Hydra's grammar refuses, is quoted first."""
    if not isinstance(text, str):
        raise UserError(f"each override is one string such as 'seed=1', not {text!r}")
    key, equals, value = text.partition("=")
    steps = (1 if mark in "[{(" else -1 for mark in re.findall(r"[][{}()]", value))
    if key.count(".") + max(itertools.accumulate(steps), default=0) > _DEEPEST:
        raise UserError(f"{key[:40]}: an override may be nested up to {_DEEPEST} levels deep")
    quoted = f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    is_text = equals and value != "null" and not value.startswith(("'", '"', "[", "{"))
    if sweep and "," in value:
        attempts = [text]
    elif is_text and key.lstrip("+") in _PATH_KEYS:
        attempts = [quoted]
    else:
        attempts = [text, quoted] if is_text else [text]
    for attempt in attempts:
        try:
            return _parsed(attempt)
        except HydraException as error:
            cause = error
    raise UserError(
        f"cannot read `{text}`; write key=value, with a list as [a,b] and odd text as \"'text'\""
    ) from cause


def amend(
    saved: dict[str, Any], overrides: Sequence[str], allowed: Sequence[str], command: str
) -> dict[str, Any]:
    """A saved config with some overrides. No part of it passes through Hydra."""
    amended = copy.deepcopy(saved)
    for override in map(parse, overrides):
        key = override.key_or_group
        if not any(fnmatch(key, pattern) for pattern in allowed):
            known = key in saved or key in flatten(saved)
            hint = f"it can change {', '.join(allowed)}" if known else suggest(key, allowed)
            raise UserError(f"{command} cannot change {key}; {hint}")
        if override.is_sweep_override() or override.is_delete():
            raise UserError(f"{command} needs one value for {key}")
        *sections, last = key.split(".")
        section = amended
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[last] = override.value()
    return amended


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        _refuse_missing_extra(getattr(error, "missing_cfg_file", None))
        message = " ".join(
            re.split(r"Config search path|\n +(?:full_key|object_type)", str(error))[0].split()
        )
        key = getattr(error, "full_key", None)
        raise UserError(f"{key or 'config'}: {message}") from error
    except RecursionError as error:
        raise UserError("config: a defaults list or a ${...} refers to itself") from error


@lru_cache(maxsize=1024)  # Hydra's parser is slow, and each override is read several times.
def _parsed(line: str) -> Override:
    return OverridesParser.create().parse_overrides([line])[0]


def _check_choice(override: Override, options: list[str]) -> None:
    if override.is_delete() or (override.is_sweep_override() and not override.is_discrete_sweep()):
        return
    value = override.value()
    for choice in getattr(value, "list", [value] if isinstance(value, str | int | float) else []):
        name = getattr(choice, "text", str(choice))
        if name not in options:
            _refuse_missing_extra(f"{override.key_or_group}/{name}")
            hint = suggest(name, _public(options))
            raise UserError(
                f"{override.key_or_group}: there is no option {name}; {hint} "
                "(for one of your own, add --config-dir FOLDER)"
            )


def _public(options: list[str]) -> list[str]:
    return [option for option in options if not option.startswith("_")]


def _refuse_missing_extra(option: str | None) -> None:
    if option in _EXTRAS:
        raise UserError(
            f"{'='.join(option.rsplit('/', 1))} needs the `{_EXTRAS[option]}` extra; "
            f"install holdover[{_EXTRAS[option]}]"
        )
