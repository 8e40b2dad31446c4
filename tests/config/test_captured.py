"""What tells one object from Python from another."""

import linecache
import operator
import re
from argparse import Namespace
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from functools import partial, reduce, wraps
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from flax import nnx
from omegaconf import OmegaConf
from sklearn.preprocessing import StandardScaler

from holdover.config.captured import CODE, Reachable, captured
from holdover.config.naming import name_of
from holdover.config.objects import check_objects, recorder
from holdover.config.working_state import as_working_state
from holdover.errors import UserError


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


def from_a_module(value):
    settings = ModuleType("settings")
    settings.delta = value

    def read(source):
        return source.delta

    return lambda x: x * read(settings)


def from_a_class(value):
    class Net(nn.Module):
        scale = value

        @property
        def twice(self):
            return 2 * self.scale

    return Net()


class Busy(Private):
    def work(self):
        return self._value


class Slotted:
    __slots__ = ("delta",)

    def __init__(self, delta):
        self.delta = delta


def with_custom_gradient(value):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, g: (g * value,))
    return function


def deep(value):
    return reduce(lambda x, _: closure(x), range(20), value)


def from_a_librarys_object(value):
    scaler = StandardScaler().fit([[value]])
    return lambda x: x - scaler.mean_


def decorated(value):
    def scaling(method):
        @wraps(method)
        def scaled(*arguments):
            return value * method(*arguments)

        return scaled

    class Loss:
        @scaling
        def __call__(self, x):
            return x

    return Loss()


def named_tuple(value):
    class Loss(NamedTuple):
        power: int

        def __call__(self, x):
            return value * x**self.power

    return Loss(1)


def beside_the_fields(value):
    @dataclass
    class Loss:
        weight = 1

        def __call__(self, x):
            return self.weight * x

    loss = Loss()
    loss.weight = value
    return loss


def teacher(value):
    return nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(value)))


MAKERS = {
    "a method's decorator": decorated,
    "a named tuple's method": named_tuple,
    "an attribute that is no field": beside_the_fields,
    "an NNX teacher": lambda value: closure(teacher(value)),
    "a ufunc": lambda value: closure({2: jnp.add, 3: jnp.multiply}[value]),
    "a library's module": lambda value: closure({2: jnp, 3: np}[value]),
    "a slice": lambda value: closure(slice(value)),
    "a regular expression": lambda value: closure(re.compile("a" * 300 + str(value))),
    "a sparse matrix": lambda value: closure(scipy.sparse.csr_array(value * np.eye(3))),
    "a fraction": lambda value: closure(Fraction(1, value)),
    "a complex array": lambda value: closure(np.array([value * 1j])),
    "a getter": lambda value: closure(operator.itemgetter(value)),
    "a library's object": from_a_librarys_object,
    "an OmegaConf config": lambda value: closure(OmegaConf.create({"a": {"b": value}})),
    "a module's attribute": from_a_module,
    "a class's attribute": from_a_class,
    "an object with methods": lambda value: closure(Busy(value)),
    "slots": lambda value: closure(Slotted(value)),
    "a custom gradient": with_custom_gradient,
    "twenty calls deep": deep,
    "text": lambda value: closure(f"mode {value}"),
    "a dict's key": lambda value: closure({f"k{value}": 1}),
    "a table": lambda value: closure(pd.DataFrame({"w": [value] * 20})),
    "a bfloat16 array": lambda value: closure(jnp.full(20, value, jnp.bfloat16)),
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
        for _ in range(2):
            with as_working_state(Reachable(thing).holders):
                thing(1)
            assert captured(thing) == before


def test_what_the_user_changes_after_a_run_is_a_new_setting():
    thing = Scaled(2)
    with as_working_state(Reachable(thing).holders):
        thing.value = 1  # The run has annealed it.
    assert captured(thing)["value"] == 2
    thing.value = 3
    assert captured(thing)["value"] == 3


def test_a_global_that_only_shares_an_attributes_name_is_not_read():
    spaces = [{"seed": seed} for seed in (0, 1)]
    for space in spaces:
        exec("def note(state): return state.seed", space)
    assert captured(spaces[0]["note"]) == captured(spaces[1]["note"])


SECRET = "sk_0123456789abcdef"
HIDING_PLACES = {
    "a closure": closure(SECRET),
    "a global": with_global(SECRET),
    "a partial": partial(print, SECRET, end=SECRET),
    "a list": closure([1, SECRET]),
    "a set": closure({SECRET}),
    "a dict's key": closure({SECRET: 1}),
    "a dict's value": closure({"a": SECRET}),
    "a path": closure(Path("/home", SECRET)),
    "bytes": closure(SECRET.encode()),
    "an array": closure(np.array([SECRET])),
    "a long text": closure(SECRET * 20),
    "a field": Holder(SECRET),
}


@pytest.mark.parametrize("thing", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_no_text_goes_on_record(thing):
    assert SECRET[:8] not in repr([name_of(thing), captured(thing)])


def test_a_word_that_the_code_spells_is_shown_and_a_credential_is_no_setting():
    def make(kind, api_token):
        return lambda x: len(api_token) if kind == "huber" else x

    assert captured(make("huber", "a"))["kind"] == "huber"
    assert captured(make("huber", "a")) == captured(make("huber", "b"))


def test_a_function_that_calls_itself_is_described_once():
    def loop(n):
        return loop(n - 1)

    assert captured(loop).keys() == {"loop", CODE}


def test_the_first_weights_of_an_nnx_model_are_no_setting():
    assert captured(teacher(0)) == captured(teacher(1))


def cell(text, **space):
    """Runs text as a notebook does, and returns its `f`."""
    name = f"<cell {len(linecache.cache)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    space["__name__"] = "__main__"
    exec(compile(text, name, "exec"), space)
    return space["f"]


def test_code_is_known_by_its_source_wherever_it_stands():
    alone = cell("def f(x): return jnp.sin(x)", jnp=jnp)
    # An import in the same cell makes Python compile the call in another way.
    moved = cell("import jax.numpy as jnp\n\ndef f(x):\n    # A wave.\n    return jnp.sin(x)")
    assert captured(alone) == captured(moved)
    first, second = cell("f = lambda x: x + 1, lambda x: x - 1")
    assert captured(first) == captured(cell("f = lambda x: x + 1")) != captured(second)


def as_class(**settings):
    return type("Settings", (), settings)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (dict, "f = lambda: cfg['weight']"),
        (dict, "f = lambda: cfg.get('weight', 1) + cfg.get('absent', 0)"),
        (Namespace, "f = lambda: cfg.weight"),
        (as_class, "f = lambda: cfg.weight"),
        (lambda **settings: OmegaConf.create({"a": settings}), "f = lambda: cfg.a.weight"),
        (Namespace, "f = partial(lambda args: args.weight, args=cfg)"),
        (Namespace, "class F:\n def __call__(self): return self.a.weight\nf = F(); f.a = cfg"),
    ],
)
def test_only_the_keys_that_the_code_names_count(kind, text):
    def record(**settings):
        return captured(cell(text, cfg=kind(**settings), partial=partial))

    assert record(weight=1, seed=0) == record(weight=1, seed=1) != record(weight=2, seed=1)


@pytest.mark.parametrize("use", ["sum(cfg.values())", "dict(**cfg)", "cfg[KEY]", "[*cfg.items()]"])
def test_every_key_counts_where_the_code_may_read_any(use):
    text = f"f = lambda: (cfg['weight'], {use})"
    one, other = (captured(cell(text, cfg={"weight": 1, "b": b}, KEY="b")) for b in (0, 1))
    assert one != other


def test_a_callback_counts_by_its_code_and_closures_and_not_by_its_globals():
    def record(start=0, factor=1, sign="+"):
        text = f"def g(): return 1 {sign} START\nf = (lambda k: lambda: k * g())({factor})"
        return captured(cell(text, START=start), is_callback=True)

    assert record(factor=2) != record() == record(start=1) != record(sign="-")


def check(thing, **stored):
    check_objects({"loss": recorder()}, {"loss": stored}, {"loss": thing})


@pytest.mark.parametrize(
    ("value", "older", "other"),
    [
        ({3, 8}, "['3', '8']", {3, 9}),
        ({"a", "b", "c"}, """["'a'", "'b'", "'c'"]""", {"a", "b"}),
        (("it's", 'a"b'), """["it's", 'a"b']""", ("its", 'a"b')),
        (SECRET, SECRET, "another"),
        (partial(print, token=SECRET), f"print(token='{SECRET}')", partial(len, token=SECRET)),
        (partial(print, token=1, end="x"), "print(token=1, end='x')", partial(print, end="y")),
    ],
)
def test_an_older_record_fits_the_same_value_alone_and_shows_no_secret(value, older, other):
    stored = {"given": name_of(closure(0)), "captured": {"code313": "0a1b2c3d", "value": older}}
    check(closure(value), **stored)
    with pytest.raises(UserError, match="is not the one") as refusal:
        check(closure(other), **stored)
    assert SECRET not in str(refusal.value)
