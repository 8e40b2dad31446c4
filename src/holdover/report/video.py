"""Writes frames to a GIF or an MP4, in bounded memory."""

import math
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image

from holdover.errors import RunError, UserError
from holdover.report.outputs import check_outputs, writing

Sink = Callable[[np.ndarray], object]  # takes the next frame, RGB in uint8

_FASTEST = 30  # frames a second
_GIF_FRAMES = 600  # The limit is needed because a GIF is assembled in memory.


def check_video(path: Path) -> None:
    """Refuses a `path` that cannot be written. Call it before the slow work of rendering."""
    check_outputs([path], "--video", (".gif", ".mp4"))
    if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise UserError("--video: an MP4 needs ffmpeg (apt-get install ffmpeg); or write a .gif")


def pace(steps_per_second: float) -> tuple[int, float]:
    """The steps between two frames, and the frames a second that then play in real time."""
    every = math.ceil(steps_per_second / _FASTEST)
    return every, steps_per_second / every


@contextmanager
def video(path: Path, per_second: float) -> Iterator[Sink]:
    encode = _gif if path.suffix.lower() == ".gif" else _mp4
    with writing(path) as draft, encode(draft, per_second) as sink:
        yield sink


@contextmanager
def _gif(path: Path, per_second: float) -> Iterator[Sink]:
    frames: list[Image.Image] = []

    def add(frame: np.ndarray) -> None:
        if len(frames) < _GIF_FRAMES:
            frames.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))

    yield add
    frames[0].save(
        path, save_all=True, append_images=frames[1:], duration=1000 / per_second, loop=0
    )


@contextmanager
def _mp4(path: Path, per_second: float) -> Iterator[Sink]:
    source = f"-loglevel error -f image2pipe -c:v ppm -framerate {per_second} -i -"
    playable = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p"  # H.264 needs even sides.
    command = ["ffmpeg", "-y", *source.split(), *playable.split(), str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as ffmpeg:

        def add(frame: np.ndarray) -> None:
            with suppress(BrokenPipeError):  # ffmpeg's exit status reports the failure.
                Image.fromarray(frame).save(ffmpeg.stdin, "PPM")  # type: ignore[arg-type]

        yield add
    if ffmpeg.returncode:
        raise RunError(f"ffmpeg ended with {ffmpeg.returncode}; write a .gif instead")
