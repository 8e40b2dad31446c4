"""`task: darknet`: a model that was imported from a cfg and its weights."""

from holdover.tasks import TaskSpec
from holdover.tasks.darknet.run import open_imported
from holdover.tasks.detect.config import SOURCE_KEYS

SPEC = TaskSpec(
    build=None,
    metrics=(),
    run=open_imported,
    eval_keys=("eval.split", *SOURCE_KEYS),
)
