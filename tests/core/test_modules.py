"""Finding a module that would train in evaluation mode."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from holdover import UserError
from holdover.core.modules import call, check_training_mode, layers_stuck_in_eval


class Unheard(nn.Module):
    @nn.compact
    def __call__(self, x, learning=False):
        return nn.Dropout(0.5, deterministic=not learning)(x)


class Told(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dropout(0.5, deterministic=not train)(x)


class Plain(nn.Module):
    def __call__(self, x, squared=False):
        return x**2 if squared else x


def check(module):
    def training_pass(variables):
        run = nn.apply(lambda bound: call(bound.__call__, jnp.ones(2), train=True), module)
        run(variables, rngs=jax.random.key(0))
        return variables

    check_training_mode(module, layers_stuck_in_eval(training_pass, {}), "model", is_new=True)


def test_a_dropout_behind_an_unknown_flag_is_refused():
    with pytest.raises(UserError, match=r"`learning` is the same .* Dropout_0 .* drops nothing"):
        check(Unheard())


@pytest.mark.parametrize("module", [Told(), Plain()])
def test_a_known_flag_or_a_harmless_one_gets_no_word(module, caplog):
    check(module)
    assert not caplog.text
