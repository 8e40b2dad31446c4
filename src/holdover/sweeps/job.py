"""What a worker does. JAX is imported late, after the worker has taken its share of the machine."""

import gc
import os
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from holdover.errors import RunError, UserError, blame
from holdover.report.summary import without_summaries
from holdover.runs.folder import RunFolder


@dataclass(frozen=True)
class Order:
    """All that it takes to finish one job, in any process and from any state of its folder."""

    path: Path
    config: dict[str, Any]  # for a start
    amendments: list[str]  # for a resume
    config_dir: Path | None
    trust: bool


def attempt(order: Order, jobs: int = 1) -> str | None:
    """Starts the job or carries it on, as one of `jobs` on the machine. Returns why it failed."""
    from holdover.api.training import resume_run, start_run

    try:
        with without_summaries(), blame("training stopped", RunError):
            if RunFolder(order.path).is_run():
                resume_run(order.path, order.amendments, {}, trust=order.trust, jobs=jobs)
            else:
                entries = order.config | {"run_dir": str(order.path)}
                start_run(entries, {}, config_dir=order.config_dir, jobs=jobs)
    except (UserError, RunError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            traceback.print_exc()
        return " ".join(str(error).split())
    except SystemExit as error:
        return f"the job called sys.exit({error.code!r})"
    finally:
        # A job's figures are cycles of few objects and many bytes, which Python is slow to collect.
        gc.collect()
    return None
