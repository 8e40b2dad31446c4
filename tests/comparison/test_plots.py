import numpy as np
import pytest

from holdover.comparison import compare
from holdover.comparison.curves import pooled
from holdover.comparison.readers.discovery import read_runs
from holdover.errors import UserError

T_1 = 12.706205  # Student's t at 97.5% with one degree of freedom


def test_runs_are_interpolated_onto_one_time_axis(add_run, tmp_path):
    add_run(success_rate=[0, 2, 4], total_time=[0, 1, 2])
    add_run(success_rate=[0, 4], total_time=[0, 4])
    points = pooled(read_runs([tmp_path]), "success_rate", "total_time")
    gap = np.array([0, 0.5, 1])
    expected = [[0, 1, 2], 3 * gap, (3 - T_1) * gap, (3 + T_1) * gap]
    np.testing.assert_allclose(points.T, expected, rtol=1e-6)


def test_an_unfinished_run_counts_only_as_far_as_it_got(add_run, tmp_path):
    add_run(success_rate=[1, 2, 3])
    add_run(info={"status": "running"}, success_rate=[3])
    _, mean, low, _ = pooled(read_runs([tmp_path]), "success_rate", "env_steps").T
    assert list(mean) == [2, 2, 3]
    assert list(np.isnan(low)) == [False, True, True]


def test_a_figure_has_a_row_a_value_against_steps_and_time(add_run, tmp_path):
    for name in ("_mine$^$", "td3"):
        add_run({"agent.name": name}, success_rate=[0.1, 0.7], test_accuracy=[None, 0.6])
    comparison = compare(tmp_path, value=["success_rate", "test_accuracy"])
    figure = comparison.plot()
    assert [panel.lines[1].get_xydata().tolist() for panel in figure.axes] == [
        [[100, 0.1], [200, 0.7]],
        [[10, 0.1], [20, 0.7]],
        [[200, 0.6]],
        [[20, 0.6]],
    ]
    assert figure.legends[0].get_texts()[1].get_text() == "agent=td3 (n=1)"
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert [panel.get_xlabel() for panel in comparison.plot("time").axes] == ["wall time (s)"] * 2
    with pytest.raises(UserError, match="did you mean steps"):
        comparison.plot("step")


@pytest.mark.parametrize(("runs", "lines", "bands"), [(2, 3, 0), (3, 1, 1)])
def test_two_runs_are_drawn_themselves_and_more_get_a_band(runs, lines, bands, add_run, tmp_path):
    for seed in range(runs):
        add_run({"seed": seed}, success_rate=[0.1, 0.2 * seed])
    (panel,) = compare(tmp_path, value="success_rate").plot("steps").axes
    assert (len(panel.lines), len(panel.collections)) == (lines, bands)
