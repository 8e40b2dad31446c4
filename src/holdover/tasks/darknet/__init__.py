"""`task: darknet`: a model that was imported from a cfg and its weights."""

from holdover.tasks import TaskSpec
from holdover.tasks.darknet.run import open_imported

SPEC = TaskSpec(
    build=None,
    metrics=(),
    run=open_imported,
    eval_keys=("eval.split", "data.path", "data.names", "data.extension"),
)
