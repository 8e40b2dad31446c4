import inspect

import numpy as np
import pytest

from holdover import UserError, diffusion, layers, schedules

PUBLIC = {
    name: getattr(module, name)
    for module in (layers, diffusion, schedules)
    for name in module.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_each_argument_is_documented(name):
    thing = PUBLIC[name]
    names = inspect.get_annotations(thing).keys() - {"return", "parent", "name"}
    names &= inspect.signature(thing).parameters.keys()  # A field need not be an argument.
    documented = inspect.getdoc(thing).partition("Args:")[2]
    assert names
    assert [name for name in names if f"\n    {name}: " not in documented] == []


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: layers.BatchNorm(momentum=99), "momentum"),
        (lambda: layers.BatchNorm(epsilon=-1e-5), "epsilon"),
        (lambda: layers.Normalizer(clip=-5), "clip"),
        (lambda: layers.GRU(0), "features"),
        (lambda: layers.CRNN(2.5, 2), "hidden"),
        (lambda: layers.Detection(3, coord_scale=np.nan), "coord_scale"),
        (lambda: layers.max_pool(np.ones((1, 4, 4, 1)), (2, 2), (0, 1)), "strides"),
        (lambda: diffusion.NoiseSchedule(steps=10.5).tables(), "steps"),
        (lambda: diffusion.NoiseSchedule("scaled_linear", beta_start=-1).tables(), "beta_start"),
    ],
)
def test_an_impossible_argument_is_named(make, named):
    with pytest.raises(UserError, match=f"{named} must be"):
        make()
