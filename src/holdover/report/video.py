"""Frames to a GIF or an MP4."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from holdover.errors import RunError, UserError
from holdover.report.pictures import check_writable


def check_video(path: Path) -> None:
    """Before the slow work that makes the frames."""
    check_writable(path, "--video", (".gif", ".mp4"))
    if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise UserError("--video: an MP4 needs ffmpeg (apt-get install ffmpeg); or write a .gif")


def save_video(frames: Sequence[np.ndarray], per_second: float, path: Path) -> None:
    """`frames` are RGB in uint8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.absolute().with_name(f".{path.name}")
    if path.suffix.lower() == ".gif":
        first, *rest = map(Image.fromarray, frames)
        first.save(draft, save_all=True, append_images=rest, duration=1000 / per_second, loop=0)
    else:
        height, width, _ = frames[0].shape
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {per_second} -i -"
        playable = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p"  # H.264 needs even sides
        command = ["ffmpeg", "-y", "-loglevel", "error", *f"{source} {playable}".split(), draft]
        done = subprocess.run(command, input=np.stack(frames).tobytes(), capture_output=True)
        if done.returncode:
            raise RunError(f"ffmpeg could not write {path}: {done.stderr.decode(errors='replace')}")
    draft.replace(path)
