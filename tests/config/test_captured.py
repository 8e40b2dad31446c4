"""What tells one object from Python from another."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from holdover.config.captured import captured


def closure(value):
    return lambda x: x * value


def with_global(value):
    space = {"value": value}
    exec(compile("def loss(x): return x * value", "cell.py", "exec"), space)
    return space["loss"]


class Scaled:
    def __init__(self, value):
        self.value, self.calls = value, 0

    def __call__(self, x):
        self.calls += 1
        return x * self.value


@dataclass(frozen=True)
class Holder:
    inner: object


class Private:
    def __init__(self, value):
        self._value = value


class Algorithm(Private):
    def init(self): ...
    def act(self): ...
    def update(self):
        return self._value


def beside_a_filled_dict(value):
    weights = {"scale": value}

    def callback(row):
        row["scaled"] = np.add(row["loss"], weights["scale"])

    return callback


MAKERS = {
    "a plain object": lambda value: closure(Private(value)),
    "a plain algorithm": Algorithm,
    "a dict beside one that is filled": beside_a_filled_dict,
    "an enum": lambda value: closure(Enum("Mode", "a b c")(value)),
    "a set": lambda value: closure({value, "a"}),
    "a range": lambda value: closure(range(value)),
    "a closure": closure,
    "a closure in a closure": lambda value: closure(closure(value)),
    "a notebook's global": with_global,
    "a default": lambda value: lambda x, by=value: x * by,
    "an attribute": Scaled,
    "a bound method": lambda value: Scaled(value).__call__,
    "a partial of a closure": lambda value: partial(closure(value)),
    "a jitted closure": lambda value: jax.jit(closure(value)),
    "a dict": lambda value: closure({"delta": value}),
    "a namespace": lambda value: closure(SimpleNamespace(delta=value)),
    "a long list": lambda value: closure([0] * 500 + [value]),
    "an array": lambda value: closure(np.append(np.zeros(5000), value)),
    "a NumPy scalar": lambda value: closure(np.float32(value)),
    "a field of a field": lambda value: Holder(Holder(closure(value))),
    "a layer in a module": lambda value: nn.Sequential([nn.Dense(value)]),
    "an optax schedule": lambda value: optax.cosine_decay_schedule(value, 10),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_objects_differ_exactly_where_their_values_do(make):
    assert captured(make(2)) == captured(make(2)) != captured(make(3))


def test_two_lambdas_differ_by_their_code():
    assert captured(lambda x: x + 1) != captured(lambda x: x - 1) != captured(lambda x: x - 2)


def test_what_an_object_changes_as_it_runs_is_no_part_of_it():
    seen, count, box = [], 0, SimpleNamespace(calls=0)

    def note(x):
        nonlocal count
        count += 1
        box.calls += 1
        seen.append(x)

    def tally(x, by_value={}, groups=defaultdict(list)):  # noqa: B006
        by_value[x] = x
        groups[x].append(x)

    for thing in note, tally, Scaled(2):
        before = captured(thing)
        thing(1)
        assert captured(thing) == before


def test_a_function_that_calls_itself_is_described_once():
    def loop(n):
        return loop(n - 1)

    assert len(captured(loop)) == 1
