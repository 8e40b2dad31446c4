import numpy as np

from holdover.core.task import State
from holdover.core.transfer import match, transferred


def test_a_target_that_is_a_bare_array_follows_its_weights_and_a_moment_does_not():
    first, source = np.float32([1, 2]), {"params": {"w": np.float32([7, 9])}}
    state = State({"params": {"w": first}}, {"target": first.copy(), "moment": 0 * first})
    trainer = transferred(state, match(source, state.model)).trainer
    assert (trainer["target"].tolist(), trainer["moment"].tolist()) == ([7, 9], [0, 0])
