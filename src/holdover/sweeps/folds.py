"""Pooling the runs of a sweep that differ only in their fold, so that each sample counts once."""

import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from holdover.api.loading import open_run
from holdover.errors import UserError, printable
from holdover.sweeps.plan import Job, SweepFolder
from holdover.tasks.evaluation import Evaluation, Outcomes
from holdover.tasks.lookup import spec_of

_log = logging.getLogger(__name__)


def by_settings(jobs: Sequence[Job], sweep: SweepFolder) -> dict[str, list[Job]]:
    """The jobs by their label without the fold. A seed stays in it, so seeds are never pooled."""
    key, found = _fold_key(jobs, sweep), defaultdict(list)
    for job in jobs:
        settings = re.sub(rf"(^| )\+*{re.escape(key)}=\S*", "", job.label) if key else job.label
        found[settings.strip()].append(job)
    return found


def _fold_key(jobs: Sequence[Job], sweep: SweepFolder) -> str | None:
    for job in jobs:
        with suppress(UserError):  # A damaged run is reported when its turn comes to be scored.
            return spec_of(open_run(sweep.run(job).path, trust=sweep.trust)[1]).fold_key
    return None


def pool(
    folds: Sequence[tuple[int, Outcomes]],
    planned: int,
    settings: str,
    folder: Path,
    checkpoint: str,
) -> Evaluation | None:
    """The folds as one set, or None if they cannot be pooled.

    Args:
        folds: Each finished run's epoch and outcomes.
        planned: How many runs have these settings.
        settings: What these runs have in common, and other runs of the sweep do not.
        folder: Where the pictures go.
        checkpoint: Which checkpoints were scored, for the names of the pictures.
    """
    parts = [outcomes for _, outcomes in folds]
    held_out = [part.folds[0] for part in parts]
    if len(parts) < 2 or len(set(held_out)) < len(parts):
        return None
    outcomes = parts[0].pooled_with(parts[1:])
    is_whole = len(parts) == planned  # Without a fold that failed, the others would flatter.
    if not is_whole or len(set(outcomes.names)) < len(outcomes.names):
        why = f"their `{outcomes.split}` sets overlap" if is_whole else "not all have finished"
        _log.warning(
            "%sthe folds are not pooled, because %s", f"{settings}: " * bool(settings), why
        )
        return None
    first, *_, last = sorted(epoch for epoch, _ in folds)
    about = {"settings": settings} if settings else {}
    about["folds"] = ",".join(map(str, held_out))
    about["epochs"] = f"{first} to {last}" if first < last else str(first)
    ending = f"{outcomes.split}-{checkpoint}"
    if settings:  # The checksum tells apart settings that differ only in what a name cannot hold.
        checksum = zlib.crc32(printable(settings).encode())
        ending += "-{}-{:08x}".format(re.sub(r"[^\w.]+", "-", settings)[:40], checksum)
    caption = "; ".join([folder.name, *(f"{key} {value}" for key, value in about.items())])
    pooled = Evaluation.of(outcomes, folder, ending, printable(caption))
    return pooled._replace(results=about | pooled.results)
