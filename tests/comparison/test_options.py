import pytest

from holdover.comparison import compare
from holdover.errors import UserError


@pytest.fixture
def sweep(add_group, tmp_path):
    add_group("sac", [1], {"env.id": "Ant-v4"})
    add_group("sac_auto", [2], {"env.id": "Ant-v4"})
    return tmp_path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": 3}, "--value: expected a name"),
        ({"by": [""]}, "--by: expected a name"),
        ({"iqm": "no"}, "--iqm: expected True or False"),
        ({"per": ["env.id"]}, "--per: expected a name"),
        ({"per": "env"}, "did you mean env.id"),
        ({"scale": "scale.csv"}, "--scale needs --per"),
        ({"scale": "", "per": "env.id"}, "--scale: expected a path"),
        ({"scale": "missing.csv", "per": "env.id"}, "missing.csv cannot be read"),
        ({"at": 100}, "--at: expected a name"),
        ({"at": {"env_steps": float("nan")}}, "write NAME=VALUE"),
        ({"at": ["epoch=1", "epoch=2"]}, "one budget"),
        ({"lower": "los"}, "no run logs los"),
        ({"lower": "success_rate", "higher": "success_rate"}, "keep one"),
        ({"rename": "sac"}, "write OLD=NEW"),
        ({"rename": "ppo=PPO"}, "matches nothing among 'agent=sac'"),
        ({"rename": {"sac": "A", "sac_auto": "A"}}, "two rows one name"),
    ],
)
def test_a_wrong_argument_is_named(sweep, options, message):
    with pytest.raises(UserError, match=message):
        compare(sweep, **options)


def test_wrong_paths_and_looks_are_named(sweep):
    with pytest.raises(UserError, match=r"unpack a list with \*"):
        compare([sweep])
    with pytest.raises(UserError, match="choose from table, md, latex"):
        compare(sweep).text("html")
    with pytest.raises(UserError, match="choose from ci, std"):
        compare(sweep).plot(band="wide")


@pytest.mark.parametrize(
    "rename", ["sac=A", "agent=sac=A", {"agent=sac": "A"}, ["sac=A", "sac_auto=agent=sac_auto"]]
)
def test_rename_takes_whole_words(sweep, rename):
    assert list(compare(sweep, rename=rename).table.group) == ["A", "agent=sac_auto"]


def test_rename_reaches_tasks_values_and_the_baseline(sweep):
    rename = {"sac_auto": "Ours", "Ant-v4": "Ant", "success_rate": "Success"}
    table = compare(sweep, per="env.id", rename=rename, baseline="Ours").table
    assert list(table.iloc[1][["group", "per", "value", "ratio"]]) == ["Ours", "Ant", "Success", 1]
