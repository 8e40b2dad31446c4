import numpy as np
import pytest
from scipy import stats

from holdover.comparison import compare
from holdover.errors import UserError

TABLE = """\
algorithm,env,seed,env_steps,return
SAC,ALE/Pong,1,100,1.5
SAC,ALE/Pong,1,200,2.5
SAC,ALE/Pong,2,100,0.5
SAC,ALE/Pong,2,200,3.5
TD3,ALE/Pong,1,100,9.5
TD3,ALE/Pong,1,200,7.5
"""
HEADER, *ROWS = TABLE.splitlines(keepends=True)
EXPECTED = {"algorithm=SAC": [2, 3], "algorithm=TD3": [1, 7.5]}


@pytest.fixture
def read(write):
    def groups(text, **options):
        table = compare(write("scores.csv", text), **options).table
        return {row.group: [row.runs, row.mean] for row in table.itertuples()}

    return groups


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        HEADER + "".join(reversed(ROWS)),
        "Results;;\n\n" + TABLE.replace(",", ";").replace(".", ",") + ";;;;\n",
        TABLE.replace("seed,env_steps,return", "Seed,Env Steps,Return"),
        TABLE.replace("SAC,ALE/Pong,1,200", " sac ,ALE/Pong,1.0,2.00E+02"),
        f",{HEADER}" + "".join(f"{index},{row}" for index, row in enumerate(ROWS)),
    ],
    ids=["plain", "sorted", "semicolons", "headings", "retyped", "pandas-index"],
)
def test_a_table_saved_again_reads_the_same(read, text):
    assert read(text) == EXPECTED


def test_a_table_is_found_in_its_folder_unless_it_lies_among_logs(write, add_run, tmp_path, caplog):
    write("scores.csv", TABLE)
    write("labels.csv", "id,class\n1,cat\n")
    assert list(compare(tmp_path).table.group) == list(EXPECTED)
    add_run()
    assert list(compare(tmp_path).table.value) == ["success_rate"]
    assert "scores.csv" in caplog.text


def test_a_table_of_final_scores_needs_no_steps(read):
    assert read("model,seed,f1\na,0,1\na,1,2\nb,0,4\n") == {"model=a": [2, 1.5], "model=b": [1, 4]}


def test_folds_in_a_table_are_paired(write):
    text = "model,seed,fold,f1\na,0,0,1\na,0,1,5\na,0,2,9\nb,0,2,10\nb,0,1,6\nb,0,0,2\n"
    row = compare(write("folds.csv", text)).table.iloc[1]
    assert (row.difference_low, row.difference_high) == (1, 1)


def test_a_duplicated_row_is_named_and_counts_once(read, caplog):
    assert read(TABLE + ROWS[1]) == EXPECTED
    assert "lines 3 and 8 are the same row twice" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + "SAC,ALE/Pong,1,200,8\n", "lines 3 and 8 give different values"),
        (TABLE + "Total,,,,25\n", "line 8: the row has no seed"),
        (TABLE + "Total,,8,900,25\n", "line 8: `Total` is no run"),
        ("algo,seed,return\na,0,1\n,1,2\n,2,3\nb,3,4\n,4,5\n", "line 2: algo is filled in here"),
        (TABLE + "SAC,ALE/Pong,1,,8\n", "line 8: the row has no env_steps"),
        (TABLE.replace("env,", "Return,"), "two columns called return"),
    ],
)
def test_an_ambiguous_row_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A"])
@pytest.mark.parametrize("steps", [(), (1, 2)])
def test_a_missing_final_score_is_a_run_that_was_lost(write, cell, steps):
    finals = {"a": [0.1, 0.2, 0.3, 0.4, 0.5], "b": [9.1, 9.2, 9.3, 9.4, cell]}
    rows = [
        f"{name},{seed}{f',{step}' if steps else ''},{9 if step == 1 else score}"
        for name, scores in finals.items()
        for seed, score in enumerate(scores)
        for step in steps or [None]
    ]
    text = "\n".join([f"algo,seed{',step' if steps else ''},return", *rows])
    row = compare(write("t.csv", text)).table.iloc[1]
    assert (row.runs, row.left_out, row.verdict) == (4, 1, "undecided")


def test_an_empty_setting_may_stand_for_the_plain_choice(read):
    assert len(read("algo,extra,seed,f1\na,,0,1\na,,1,2\na,big,0,4\na,big,1,5\n")) == 2


def test_ties_between_pooled_tasks_all_count(write):
    scores = {"a": [1, 1, 1, 0], "b": [1, 0, 0, 0]}
    rows = [f"{a},e{e},{s},{x}" for a in scores for e, x in enumerate(scores[a]) for s in (0, 1)]
    table = write("t.csv", "\n".join(["algo,env,seed,return", *rows]))
    assert compare(table, by="algo").table.difference[1] == -0.5


def test_folds_are_paired_over_all_tasks_too(write):
    folds, gaps = np.array([1, 5, 9, 3]), {"x": [1, 1.2, 0.8, 1], "y": [2, 2.1, 1.9, 2]}
    rows = [
        f"{name},{task},0,{k},{score}"
        for task, gap in gaps.items()
        for name, scores in (("a", folds), ("b", folds + gap))
        for k, score in enumerate(scores)
    ]
    table = write("t.csv", "\n".join(["model,data,seed,fold,f1", *rows]))
    scale = write("scale.csv", "data,low,high\nx,0,1\ny,0,1\n")
    row = compare(table, per="data", scale=scale).table.iloc[-1]
    parts = np.array([np.var(gap, ddof=1) * (1 / 4 + 1 / 3) / 2**2 for gap in gaps.values()])
    freedom = parts.sum() ** 2 / (parts**2 / 3).sum()
    assert row.p_value == pytest.approx(2 * stats.t.sf(1.5 / parts.sum() ** 0.5, freedom))


def test_a_task_that_the_baseline_lacks_is_not_judged_against_another(write):
    cells = ["a,x", "b,x", "c,x", "b,y", "c,y"]
    rows = [f"{cell},{seed},{9 * n + seed}" for n, cell in enumerate(cells) for seed in range(5)]
    result = compare(write("t.csv", "\n".join(["algo,env,seed,return", *rows])), per="env")
    assert result.table.query("per == 'y'").verdict.isna().all()
    assert "no value in y" in result.text()


def test_a_column_of_numbers_is_a_setting_once_it_is_named(read):
    text = "lr,seed,return\n0.1,0,1\n0.01,0,2\n"
    with pytest.raises(UserError, match="if a column of numbers is a setting"):
        read(text)
    assert read(text, by="lr") == {"lr=0.1": [1, 1], "lr=0.01": [1, 2]}


def test_a_column_that_looks_like_a_setting_is_not_pooled_in_silence(write):
    table = write("t.csv", "lr,seed,step,return\n0.1,0,1,1\n0.1,0,2,2\n0.2,1,1,3\n0.2,1,2,4\n")
    assert "lr is read as a value, though it never changes within a run" in compare(table).text()
