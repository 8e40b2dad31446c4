import shutil
import subprocess

import pytest

from holdover.comparison import compare

NAME = r"[a]_b&c%d#e$f{g}~^\input<>|--λ"
TYPESET = (
    r"{[}a{]}\_b\&c\%d\#e\$f\{g\}\textasciitilde{}\textasciicircum{}\textbackslash{}input"
    r"\textless{}\textgreater{}\textbar{}-{}-$\lambda$"
)


@pytest.fixture
def latex(add_group, tmp_path):
    for env in ("Ant", NAME):
        add_group("a", [-13, -12, -11], {"env.id": env})
        add_group("b", [1, 2, 3], {"env.id": env})
    return lambda **options: compare(tmp_path, rename={"b": NAME}, **options).text("latex")


def test_a_table_of_groups(latex):
    # The margins are 4.303 / sqrt(3) for a mean, and 2.776 * sqrt(2 / 3) for the difference.
    lines = latex(select="env.id=Ant").splitlines()
    assert lines[lines.index(r"\midrule") + 1 :][:3] == [
        r"agent=a & $-$12.00 & [$-$14.48, $-$9.52] & 3 & -- &  &  &  & baseline \\",
        TYPESET
        + r" & 2.00 & [$-$0.48, 4.48] & 3 & -- & +14.00 & [11.73, 16.27] & 1.00 & better \\",
        r"\bottomrule",
    ]


def test_a_table_of_tasks_by_groups(latex):
    lines = latex(per="env.id").splitlines()
    assert rf"success\_rate & agent=a & {TYPESET} \\" in lines
    first = r"$-$12.00 {\scriptsize [$-$14.48, $-$9.52]}"
    second = r"2.00$^\uparrow$ {\scriptsize [$-$0.48, 4.48]}"
    assert rf"{TYPESET} & {first} & {second} \\" in lines


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_compile(latex, write):
    body = latex() + latex(per="env.id")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    paper = write("paper.tex", f"{start}\n{body}\\end{{document}}\n")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", paper], capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("options", "columns", "method"),
    [
        ({"select": "env.id=Ant"}, 9, r"Mean over 3 seeds, with 95\% intervals in brackets."),
        ({"per": "env.id"}, 3, r"Mean over 3 seeds a task, with 95\% intervals in brackets."),
        ({"per": "env.id", "iqm": True}, 3, "IQM over 3 seeds a task."),
        ({"per": "env.id", "exclude": "seed=100", "iqm": True}, 3, "IQM over 2 to 3 seeds a task."),
    ],
)
def test_the_printed_table_names_its_value_statistic_and_seeds(latex, options, columns, method):
    lines = latex(**options).splitlines()
    assert lines[lines.index(r"\bottomrule") + 1 :][:2] == [
        rf"\multicolumn{{{columns}}}{{l}}{{\footnotesize {note}}} \\"
        for note in (r"success\_rate, at the end.", method)
    ]
