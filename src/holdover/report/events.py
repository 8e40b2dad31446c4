"""A copy of the log as TensorBoard events."""

import time
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

from holdover.runs.files import remove_folder
from holdover.runs.log import Row


class Events:
    """Writes in the caller's thread: SummaryWriter hangs when a full disk kills its thread."""

    def __init__(self, folder: Path) -> None:
        """Empties the folder, so that a resumed run shows each epoch once."""
        remove_folder(folder)
        folder.mkdir()
        self._writer = EventsWriter(str(folder / "events"))

    def add(self, row: Row) -> None:
        for name, value in row.items():
            summary = scalar(name, value)
            self._writer.write_event(
                Event(wall_time=time.time(), step=int(row["step"]), summary=summary)
            )
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
