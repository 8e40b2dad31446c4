import numpy as np
import pytest
from gymnasium import spaces

from holdover import UserError
from holdover.rl import environments
from holdover.rl.spaces import Spaces

ACTIONS = spaces.Box(-1, 1, (1,))


@pytest.mark.parametrize("name", ["Reach", "Push", "PickAndPlace", "Slide"])
def test_a_used_and_a_fresh_fetch_task_give_one_trajectory_for_one_seed(name):
    used, fresh = (environments.make(f"Fetch{name}-v4", {}, None) for _ in range(2))
    layout = Spaces.of(used.observation_space, used.action_space)
    environments.play(used, layout, lambda *_: (np.array([1, 0, -1, 1]),) * 2, seed=9, limit=None)
    one, other = (environments.probe(env, layout) for env in (used, fresh))
    assert len(one.rewards) == 50
    np.testing.assert_array_equal(one.observations, other.observations)


def test_nested_observations_become_one_vector_alone_or_in_a_batch():
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 9, (2, 2))]))
    layout = Spaces.of(space, ACTIONS)
    assert layout.flatten({"a": (2, [[4, 5], [6, 7]])}).tolist() == [0, 1, 0, 4, 5, 6, 7]
    assert layout.flatten({"a": ([1, 3], np.zeros((2, 2, 2)))})[:, :3].tolist() == [
        [1, 0, 0],
        [0, 0, 1],
    ]
    with pytest.raises(UserError, match=r"observation\['a'\]\[1\] has shape \(4,\)"):
        layout.flatten({"a": (2, [4, 5, 6, 7])})
    with pytest.raises(UserError, match="is missing"):
        layout.flatten(np.zeros(7))


@pytest.mark.parametrize(
    ("observations", "actions", "reason"),
    [
        (ACTIONS, spaces.Discrete(2), "continuous"),
        (ACTIONS, spaces.Box(0, 5, (1,), int), "continuous"),
        (ACTIONS, spaces.Box(-np.inf, 1, (1,)), "unbounded"),
        (spaces.Text(5), ACTIONS, "no fixed size"),
    ],
)
def test_spaces_that_no_agent_can_use_are_refused(observations, actions, reason):
    with pytest.raises(UserError, match=reason):
        Spaces.of(observations, actions)
