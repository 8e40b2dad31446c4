"""`task: darknet`: a model that was imported from a cfg and its weights."""

from holdover.api.config.common import RunConfig
from holdover.api.kinds.darknet.run import open_imported
from holdover.api.run import Kind, refuse_imported

KIND = Kind(
    RunConfig, refuse_imported, record={}, run=open_imported, on_new_fingerprint=refuse_imported
)
