"""Published files, fetched once into the cache and checked against their SHA-256."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from holdover.data.cache import locked
from holdover.data.files import cache_folder
from holdover.errors import UserError
from holdover.report.progress import progress_bar


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    checksums: Mapping[str, str]


def download(remote: Remote) -> Path:
    """The folder that holds the files. A file appears there only when it is whole and right."""
    import pooch

    folder = cache_folder() / "downloads" / remote.name
    advice = f"try again, or get {', '.join(remote.checksums)} yourself and set data.path"
    with locked(folder):
        for leftover in folder.glob("tmp*"):  # A killed download leaves such a file.
            leftover.unlink()
        for name, checksum in remote.checksums.items():
            url = remote.url + name
            try:
                pooch.retrieve(url, f"sha256:{checksum}", name, folder, downloader=_fetch)
            except OSError as error:
                status = getattr(getattr(error, "response", None), "status_code", None)
                reason = f"HTTP {status}" if status else error.strerror or type(error).__name__
                raise UserError(f"cannot download {url} ({reason}); {advice}") from error
            except ValueError as error:
                raise UserError(f"{url} arrived with the wrong checksum; {advice}") from error
    return folder


def _fetch(url: str, file: str, _: object) -> None:
    import pooch

    with progress_bar(f"Downloading {url.rpartition('/')[2]}", 1) as advance:
        pooch.HTTPDownloader(progressbar=_Bar(advance), chunk_size=2**16)(url, file, None)


@dataclass
class _Bar:
    """Our progress bar, with the methods that pooch calls."""

    advance: Callable[[float], None]
    total: int = 0

    def update(self, count: int) -> None:
        self.advance(count / self.total if self.total else 0)

    def reset(self) -> None: ...

    def close(self) -> None: ...
