"""`holdover.compare` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Literal

from holdover.comparison import notes, options, tables
from holdover.comparison.budgets import cut_at, with_equal_epochs
from holdover.comparison.curves import Band
from holdover.comparison.groups import Group, group_runs, tasks_of
from holdover.comparison.measures import (
    REDUCTIONS,
    Directions,
    Measure,
    logged_measures,
    logged_name,
    reach_measures,
)
from holdover.comparison.options import (
    Scale,
    filter_runs,
    find_baseline,
    leader,
    read_scale,
    renaming,
)
from holdover.comparison.readers.discovery import read_runs
from holdover.comparison.results import Result, ResultBlock, overall_block, task_block
from holdover.comparison.run_log import RunLog
from holdover.errors import UserError, printable
from holdover.report import markup
from holdover.runs.metrics import is_time

if TYPE_CHECKING:  # Each takes longer to import than a table takes to print.
    from pandas import DataFrame

    from holdover.comparison.plots import CaptionedFigure

Names = str | Sequence[str]
_MOST_CURVES = 20  # More groups than this make a plot that nobody can read.


@dataclass(frozen=True, repr=False)
class Comparison:
    """Groups of runs side by side. It prints as a table, in a terminal or a notebook."""

    _groups: list[Group]
    _blocks: list[ResultBlock]
    _values: dict[str, tuple[str, bool]]  # each logged name's label, and whether higher is better
    _scale: Scale | None
    _iqm: bool
    _caveats: list[str]

    @property
    def notes(self) -> list[str]:
        """The sentences under the tables: first what was found, then what qualifies it."""
        return [*filter(None, map(notes.finding, self._blocks)), *self._caveats]

    @property
    def table(self) -> "DataFrame":
        """One row for each value, task and group, with the columns of `--format json`."""
        from pandas import DataFrame

        frame = DataFrame([asdict(result) for result in self._results])
        return frame.astype({f.name: float for f in fields(Result) if f.type == float | None})

    def plot(
        self,
        against: Literal["steps", "time"] | None = None,
        *,
        band: Band = "ci",
        log: bool = False,
    ) -> "CaptionedFigure":
        """Each value's curves, as a matplotlib figure. Its `caption` says what is drawn.

        Args:
            against: The x axis. By default there is a panel for each, or with `per` for steps.
            band: What surrounds a curve: "ci" (the 95% interval), "std", "sem", "range",
                "runs" (each as a thin line) or "none".
            log: Whether the values get a logarithmic axis.
        """
        from holdover.comparison.plots import BANDS, Painter, draw

        options.one_of("--band", band, BANDS)
        painter = Painter(self._groups, self._iqm, band, options.flag("--log", log))
        against_name = options.text("against", against)
        return draw(painter, self._blocks, self._values, self._scale, against_name)

    def text(self, format: str = "table", *, width: int = 100) -> str:
        """What `holdover compare --format FORMAT` prints.

        Args:
            format: "table", "md", "latex", "csv" or "json".
            width: The columns that a "table" may take. Labels wrap, and numbers never do.
        """
        if type(width) is not int or width < 1:
            raise UserError(f"width: expected a positive whole number, not {width!r}")
        writers = {
            "table": lambda: tables.as_table(self._blocks, self._caveats, width),
            "md": lambda: tables.as_markdown(self._blocks, self._caveats),
            "latex": lambda: tables.as_latex(self._blocks, self._caveats),
            "csv": lambda: tables.as_csv(self._results),
            "json": lambda: tables.as_json(self._results),
        }
        return writers[options.one_of("--format", format, writers)]()

    def __repr__(self) -> str:
        return self.text().rstrip()

    def _repr_markdown_(self) -> str:
        return self.text("md")

    def _repr_html_(self) -> str:
        return markup.block(tables.as_html(self._blocks, self._caveats))

    def _scores_html(self) -> str:
        """The tables and the curves of all but the times, with which a sweep shows itself."""
        scores = replace(
            self,
            _blocks=[block for block in self._blocks if not is_time(block.measure.source)],
            _values={name: value for name, value in self._values.items() if not is_time(name)},
            _caveats=[note for note in self._caveats if not note.startswith(notes.SHARED)],
        )
        pieces = [tables.as_html(scores._blocks, scores._caveats)]
        if scores._blocks and len(self._groups) <= _MOST_CURVES:
            figure = scores.plot("steps")
            pieces += [markup.picture(figure._repr_png_(), "curves"), markup.lines(figure.caption)]
        return "".join(pieces)

    @property
    def _results(self) -> list[Result]:
        return [result for block in self._blocks for result in block.results]


def compare(
    *paths: str | PathLike[str],
    value: Names = (),
    reduce: Literal["last", "best", "mean"] | None = None,
    by: Names = (),
    select: Names = (),
    exclude: Names = (),
    baseline: str | None = None,
    reach: Names | Mapping[str, float] = (),
    iqm: bool = False,
    per: str | None = None,
    scale: str | PathLike[str] | None = None,
    at: str | Mapping[str, float] | None = None,
    rename: Names | Mapping[str, str] = (),
    lower: Names = (),
    higher: Names = (),
    step: str | None = None,
    restart: Literal["add", "replace"] | None = None,
) -> Comparison:
    """Groups runs by what differs between them, pools seeds and folds, and says which is better.

    The keywords are the options of `holdover compare`. Those that can be repeated take a list.

    Args:
        *paths: Runs, sweeps, other tools' logs, long tables, or folders that hold them.
        value: Logged names. By default they are the main metric and `epoch_time`.
        reduce: How a run's epochs become one number. By default times are averaged, and other
            values are taken at the end.
        by: Config keys that alone make the groups.
        select: Keeps the runs with this "key=value", or this text in their label or path.
        exclude: Leaves such runs out.
        baseline: The group that the others are compared with. By default it is the first, or the
            leader of an `until_decided` sweep.
        reach: "NAME=VALUE" adds the steps and the time until NAME first gets to VALUE.
        iqm: Whether to pool runs by the mean of their middle half.
        per: A config key, such as "env.id", whose values are tasks with rows of their own.
        scale: A CSV with each task's `low` and `high`, for the first value over all tasks.
        at: "NAME=VALUE", such as "env_steps=1e5", compares the runs at that budget.
        rename: "OLD=NEW" renames a group, a part of its label, a task or a value.
        lower: Logged names for which lower is better.
        higher: Logged names for which higher is better.
        step: In other tools' logs, the column that counts the steps, or the tag whose steps count.
        restart: Where such a log's steps begin again, "add" goes on counting, and "replace" keeps
            only the later attempt.

    Raises:
        UserError: If an argument is wrong, or no run can be read.
    """
    if not paths:
        raise UserError("name at least one run, sweep or log to compare")
    if reduce is not None:
        options.one_of("--reduce", reduce, REDUCTIONS)
    value, by = options.texts("--value", value), options.texts("--by", by)
    iqm = options.flag("--iqm", iqm)
    select, exclude = options.texts("--select", select), options.texts("--exclude", exclude)
    per, baseline = options.text("--per", per), options.text("--baseline", baseline)
    goals = options.thresholds("--reach", reach, "success_rate=0.9")
    budgets = options.thresholds("--at", at, "env_steps=1e5")
    rules = options.rename_rules(rename)
    if len(budgets) > 1:
        raise UserError("--at takes one budget")
    if scale is not None and per is None:
        raise UserError("--scale needs --per, which says what the tasks are: add --per env.id")

    reading = options.Reading(by, per, value, step, restart)
    runs = read_runs([options.path("compare", path) for path in paths], reading)
    runs = filter_runs(runs, select, exclude)
    budgets = [(logged_name(f"--at {name}={x}", name, runs), x) for name, x in budgets]
    for name, number in budgets:
        wanted = [logged_name(f"--value {each}", each, runs) for each in value]
        runs = cut_at(runs, name, float(number))
        late = [each for each in wanted if not any(each in run.names for run in runs)]
        if late:
            raise UserError(f"--at {name}={number}: no run had logged {late[0]} by then; raise it")
    runs = with_equal_epochs(runs)
    lower, higher = options.texts("--lower", lower), options.texts("--higher", higher)
    directions = _directions(runs, lower, higher)
    measures = logged_measures(runs, value, reduce, directions, *budgets)
    for name, number in goals:
        measures += reach_measures(runs, name, number, directions)
    groups, grouping_notes = group_runs(runs, by, [per] if per else _task_keys(runs))
    tasks = [task for task in tasks_of(groups) if task is not None]
    bounds = None
    if per and scale is not None:
        bounds = read_scale(options.path("--scale", scale), per, tasks)

    sources = list(dict.fromkeys(measure.source for measure in measures))
    shown = [*(g.label for g in groups), *tasks, *sources, *(m.name for m in measures)]
    new = {old: printable(name) for old, name in renaming(rules, dict.fromkeys(shown)).items()}
    base = groups.index(find_baseline(groups, baseline, new))
    groups, measures, bounds = _renamed(groups, measures, bounds, new)
    blocks = _blocks(measures, groups, groups[base], bounds, iqm, by_leaders=baseline is None)
    caveats = [
        *notes.method_notes(blocks, groups),
        *filter(None, map(directions.note, sources)),
        *notes.caveats(blocks, groups),
        *grouping_notes,
    ]
    values = {name: (new[name], directions.higher_is_better(name) is not False) for name in sources}
    blocks = [block for block in blocks if block.results]
    return Comparison(groups, blocks, values, bounds, iqm, list(map(printable, caveats)))


def _task_keys(runs: list[RunLog]) -> tuple[str, ...]:
    """An `until_decided` sweep over several tasks has decided within each."""
    return next((run.sequential.per for run in runs if run.sequential), ())


def _directions(runs: list[RunLog], lower: list[str], higher: list[str]) -> Directions:
    told = {logged_name(f"--lower {name}", name, runs): False for name in lower}
    for name in higher:
        if not told.setdefault(logged_name(f"--higher {name}", name, runs), True):
            raise UserError(f"--lower and --higher both name {name}; keep one")
    return Directions(runs, told)


def _renamed(
    groups: list[Group], measures: list[Measure], scale: Scale | None, new: Mapping[str, str]
) -> tuple[list[Group], list[Measure], Scale | None]:
    labels, tasks = [g.label for g in groups], [task for task in tasks_of(groups) if task]
    for names in (labels, tasks, [measure.name for measure in measures]):
        if len({new[name] for name in names}) < len(set(names)):
            raise UserError("--rename gives two rows one name; to pool groups, use --by")
    return (
        [
            replace(g, label=new[g.label], by_task={t and new[t]: r for t, r in g.by_task.items()})
            for g in groups
        ],
        [replace(m, name=new[m.name], how=printable(m.how)) for m in measures],
        scale and Scale({new[task]: bounds for task, bounds in scale.bounds.items()}),
    )


def _blocks(
    measures: list[Measure],
    groups: list[Group],
    base: Group,
    scale: Scale | None,
    iqm: bool,
    *,
    by_leaders: bool,
) -> list[ResultBlock]:
    leaders = {task: leader(groups, task) if by_leaders else None for task in tasks_of(groups)}
    blocks = []
    for measure in measures:
        blocks += [task_block(measure, groups, leaders[t] or base, t, iqm=iqm) for t in leaders]
        if scale and measure is measures[0]:
            blocks.append(overall_block(measure, groups, base, scale, iqm=iqm))
    return blocks
