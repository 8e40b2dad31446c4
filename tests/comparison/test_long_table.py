import numpy as np
import pytest
from scipy import stats

from holdover.comparison import compare
from holdover.comparison.readers.discovery import read_runs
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
    assert (row.difference, row.p_value) == (1, 0)


def test_a_duplicated_row_counts_once(read):
    assert read(TABLE + ROWS[1]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + "SAC,ALE/Pong,1,200,8\n", "lines 3 and 8 give different values"),
        (TABLE + "SAC,,,,25\n", "line 8: the row has no seed"),
        (TABLE + "Total,,8,900,25\n", "line 8 sums up the others"),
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


@pytest.mark.parametrize(
    ("key", "seeds"), [("lr", "123456"), ("Batch Size", "123456"), ("lr", "123123")]
)
def test_a_column_of_numbers_that_is_a_setting(read, key, seeds):
    cells = zip(
        [*["1e-3"] * 3, *["0.1"] * 3],
        seeds,
        [901, 902, 903, 104, 105, 106],
        strict=True,
    )
    text = f"agent,{key},seed,return\n" + "".join(f"sac,{a},{b},{c}\n" for a, b, c in cells)
    assert read(text) == {f"{key}=0.001": [3, 902], f"{key}=0.1": [3, 105]}


def test_a_column_that_may_be_a_setting_or_a_result_needs_an_option(read):
    text = "agent,k,seed,return\na,0,1,1\na,0,2,2\na,1,3,5\na,1,4,6\n"
    with pytest.raises(UserError, match=r"'k' may be a setting or a result.*--value.*--by"):
        read(text)
    assert read(text, by="k") == {"k=0": [2, 1.5], "k=1": [2, 5.5]}
    assert read(text, by="agent") == read(text, value=["k", "return"]) == {"agent=a": [4, 3.5]}


def test_a_rate_that_changes_within_a_run_is_a_value(read):
    text = "agent,lr,seed,step,return\na,0.2,0,1,1\na,0.1,0,2,2\na,0.2,1,1,3\na,0.1,1,2,4\n"
    assert read(text) == {"agent=a": [2, 3]}


def test_the_column_that_counts_progress(read):
    text = "seed,frame,reward\n0,0,1\n0,1000,20\n1,0,2\n1,1000,30\n"
    assert read(text) == read(text.replace("frame", "round"), step="round") == {"scores": [2, 25]}
    with pytest.raises(UserError, match="--step"):
        read(text.replace("frame", "round"))


def test_notes_are_no_setting_and_may_span_lines(read):
    text = 'agent,notes,seed,return\nsac,ok,0,900\nsac,ok,1,910\nsac,"diverged\nlater",2,100\n'
    assert read(text) == {"agent=sac": [3, pytest.approx(1910 / 3)]}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "Name,State,Notes,User,Tags,Created,Runtime,Sweep,lr,seed,val_acc",
            "fox-{n},finished,-,ada,,2025-01-0{n}T10:00,6{n},,{lr},{n},{score}",
        ),
        (
            "Start Time,Duration,Run ID,Name,Source Type,Source Name,User,Status,lr,val_acc",
            "2025-01-0{n} 10:00,1.{n}min,ab{n},owl-{n},LOCAL,a.py,ada,FINISHED,{lr},{score}",
        ),
        (
            ",run_id,status,artifact_uri,metrics.val_acc,params.lr,params.seed,tags.mlflow.runName",
            "{n},ab{n},FINISHED,file:///ab{n},{score},{lr},{n},owl-{n}",
        ),
    ],
    ids=["wandb", "mlflow", "search_runs"],
)
def test_the_exports_of_trackers(read, header, row):
    runs = enumerate([(0.1, 1), (0.1, 2), (0.2, 5), (0.2, 6)], start=1)
    lines = [row.format(n=n, lr=lr, score=score) for n, (lr, score) in runs]
    found = read("\n".join([header, *lines]), value="val_acc")
    assert found == {"lr=0.1": [2, 1.5], "lr=0.2": [2, 5.5]}


def test_names_that_nothing_else_tells_apart_are_not_pooled(read):
    assert list(read("run,return\nsac,1\ntd3,2\n")) == ["run=sac", "run=td3"]
    assert list(read("name,seed,return\nsac,0,1\ntd3,1,2\n")) == ["sac", "td3"]
    assert read("name,run,return\na,1,1\na,2,2\nb,1,5\n") == {"a": [2, 1.5], "b": [1, 5]}


def test_a_run_that_the_table_calls_crashed_is_unfinished(write):
    table = write("t.csv", "State,seed,return\nfinished,0,1\ncrashed,1,2\n")
    assert [run.finished for run in read_runs([table])] == [True, False]


def test_a_list_of_sizes_stays_text(read):
    text = 'hidden,seed,return\n"128,128",0,0.5\n"64,64",0,1.5\n'
    assert read(text) == {"hidden=128,128": [1, 0.5], "hidden=64,64": [1, 1.5]}
