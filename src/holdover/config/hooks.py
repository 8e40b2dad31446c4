"""The `callbacks` and `metrics` keys: a user's functions that the loop calls."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from holdover.config.naming import name_of
from holdover.config.objects import Objects, given, with_captured
from holdover.config.parts import Part, named
from holdover.config.schema import Flag
from holdover.core.plan import Callback, MetricFunction, check_callback
from holdover.errors import UserError, blame
from holdover.runs.metrics import Metric


def _is_a_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w@/-]*", name):
        raise ValueError(f"{name!r} is no name for a metric; use letters, digits and _")
    return name


class MetricSection(Part):
    """With no function, it declares the direction of a value that is logged anyway."""

    higher_is_better: Flag


CallbackSections = tuple[Annotated[Part, AfterValidator(named)], ...]
MetricSections = dict[Annotated[str, AfterValidator(_is_a_name)], MetricSection]


def declared_metrics(sections: Mapping[str, MetricSection]) -> list[Metric]:
    return [
        Metric(f"val_{name}" if section.label else name, section.higher_is_better)
        for name, section in sections.items()
    ]


def build_callbacks(sections: Sequence[Part], objects: Objects) -> dict[str, Callback]:
    passed = iter(_listed(objects.get("callbacks", ())))
    callbacks = {}
    for number, section in enumerate(sections):
        name = f"callbacks.{number} ({section.label})"
        if section.is_given:
            callbacks[name] = next(passed, None) or given({}, "callbacks")
        else:
            callbacks[name] = section.instantiate(f"callbacks.{number}")
        check_callback(callbacks[name], name)
    return callbacks


def build_metrics(
    sections: Mapping[str, MetricSection], objects: Objects
) -> dict[str, MetricFunction]:
    functions = {}
    for name, section in sections.items():
        if section.is_given:
            functions[name] = _pair(given(objects, "metrics").get(name) or given({}, "metrics"))[0]
        elif section.label:
            functions[name] = section.instantiate(f"metrics.{name}")
        if name in functions:
            with blame(f"metrics.{name}: must be a function of (outputs, labels)"):
                inspect.signature(functions[name]).bind("outputs", "labels")
    return functions


def record_callbacks(callbacks: Any, sections: Any) -> list[dict[str, Any]]:
    """Records the callbacks from Python, which run after those that the config names."""
    listed = [section for section in sections or () if "given" not in section]
    return listed + [
        with_captured({"given": name_of(each)}, each, is_callback=True)
        for each in _listed(callbacks)
    ]


def record_metrics(metrics: Any, sections: Any) -> dict[str, Any]:
    if not isinstance(metrics, Mapping):
        raise UserError("metrics: pass {NAME: (function, higher_is_better)}")
    recorded = {}
    for name, (function, higher) in ((name, _pair(each)) for name, each in metrics.items()):
        recorded[name] = {"higher_is_better": higher}
        if function is not None:
            recorded[name] = with_captured(recorded[name] | {"given": name_of(function)}, function)
    return dict(sections or {}) | recorded


def _listed(callbacks: Any) -> Sequence[Any]:
    return callbacks if isinstance(callbacks, list | tuple) else [callbacks]


def _pair(metric: Any) -> tuple[Any, Any]:
    """A metric's function and direction, from a pair or a mapping with the config's keys."""
    match metric:
        case [function, higher] | {"_target_": function, "higher_is_better": higher}:
            return function, higher
        case {"higher_is_better": higher}:
            return None, higher
    raise UserError("metrics: each needs its direction; pass {NAME: (function, higher_is_better)}")
