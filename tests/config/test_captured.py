"""What tells one object from Python from another."""

from dataclasses import dataclass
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


MAKERS = {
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
    seen, count = [], 0

    def note(x):
        nonlocal count
        count += 1
        seen.append(x)

    for thing in note, Scaled(2):
        before = captured(thing)
        thing(1)
        assert captured(thing) == before


def test_a_function_that_calls_itself_is_described_once():
    def loop(n):
        return loop(n - 1)

    assert len(captured(loop)) == 1
