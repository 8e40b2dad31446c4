"""`task: darknet`: a model that was imported from a cfg and its weights."""

from holdover.config.common import RunConfig
from holdover.tasks.darknet.run import open_imported
from holdover.tasks.spec import TaskSpec, refuse_imported

SPEC = TaskSpec(
    RunConfig, refuse_imported, record={}, run=open_imported, on_new_fingerprint=refuse_imported
)
