"""The processes of one run, and the messages between them. Gradients do not travel here.

Process 0 leads, and has a TCP connection to each of the others. The system closes a dead process's
connections, so the others learn of its death at once, even while they wait inside compiled code.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from flax.serialization import msgpack_restore, msgpack_serialize

from holdover.errors import (
    Interrupted,
    MachineFault,
    RunError,
    UserError,
    is_of_the_machine,
    printable,
)

# Each is told the error with which a stuck process is ended, since its main thread cannot raise it.
before_forced_exit: list[Callable[[BaseException], None]] = []

_SECONDS_FOR_CAUSE = 3  # A peer's death may break a step just before its connection closes.
_SECONDS_TO_UNWIND = 15
# A machine that has lost its power or its network closes nothing, so it gets two minutes to answer.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 20,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 10,
    "TCP_USER_TIMEOUT": 120_000,
}


class Link:
    """Carries dicts, lists, numbers, text and arrays. Unlike a pickle, none can hold code."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._sending = connection, threading.Lock()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _TCP_OPTIONS.keys() & set(dir(socket)):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _TCP_OPTIONS[name])

    def send(self, packed: bytes) -> None:
        """A connection that has broken is reported by `receive`."""
        with self._sending, suppress(OSError):
            self.connection.sendall(len(packed).to_bytes(8))
            self.connection.sendall(packed)

    def receive(self, most_bytes: int = sys.maxsize) -> Any:
        size = int.from_bytes(self._read(8))
        if size > most_bytes:
            raise ConnectionError("the message is too long")
        return msgpack_restore(self._read(size))  # type: ignore[arg-type]

    def _read(self, size: int) -> bytearray:
        left = memoryview(data := bytearray(size))
        while left:
            if not (count := self.connection.recv_into(left)):
                raise ConnectionError("the connection has closed")
            left = left[count:]
        return data


class Team:
    """This process among those of its run. `Team()` is a run of one process.

    Args:
        index: This process's number, from 0.
        count: How many there are.
        links: By the peer's number: the leader's to all the others, or another's to the leader.
    """

    def __init__(
        self, index: int = 0, count: int = 1, links: Mapping[int, Link] | None = None
    ) -> None:
        self.index, self.count, self.leads = index, count, index == 0
        self._links = dict(sorted((links or {}).items()))

    def send(self, value: Any) -> None:
        """From the leader to all the others, or from another to the leader."""
        self._post({"value": value})

    def receive(self) -> list[Any]:
        """What each of those peers has sent next. It raises if a process has failed."""
        values = []
        for peer in self._links:
            if "value" not in (message := self._inboxes[peer].get()):
                raise _error_of(message)
            values.append(message["value"])
        return values

    def from_leader(self, compute: Callable[[], Any]) -> Any:
        """Only the leader computes, and all get its result."""
        if not self.leads:
            return self.receive()[0]
        self.send(result := compute())
        return result

    def gather(self, own: Any) -> list[Any]:
        """The value of each process, in their order."""
        if not self.leads:
            self.send(own)
        return self.from_leader(lambda: [own, *self.receive()])

    @contextmanager
    def together(self) -> Iterator[None]:
        """Messages pass only in this block. If a process fails in it or dies, all leave it."""
        self._inboxes: dict[int, SimpleQueue[Any]] = {peer: SimpleQueue() for peer in self._links}
        self._failures: list[dict[str, Any]] = []
        self._has_failed, self._has_left = threading.Event(), threading.Event()
        for peer in self._links:
            threading.Thread(target=self._listen, args=(peer,), daemon=True).start()
        try:
            yield
        except BaseException as error:
            is_explained = isinstance(error, UserError | RunError | KeyboardInterrupt)
            if not is_explained and self._has_failed.wait(_SECONDS_FOR_CAUSE):
                raise _error_of(self._failures[0]) from error
            if not self._failures:
                self._post(_failure_of(error, self.index))
            raise
        finally:
            self._has_left.set()
            for link in self._links.values():
                with suppress(OSError):
                    link.connection.shutdown(socket.SHUT_WR)

    def _post(self, message: dict[str, Any]) -> None:
        packed = msgpack_serialize(message) if self._links else b""
        for link in self._links.values():
            link.send(packed)

    def _listen(self, peer: int) -> None:
        link = self._links[peer]
        with link.connection:
            try:
                while "value" in (message := link.receive()):
                    self._inboxes[peer].put(message)
            except OSError:
                why = f"process {peer} of the run has died; `holdover resume` carries on"
                message = {"why": f"{why} from the last checkpoint", "code": 1, "machine": True}
            self._fail(message)

    def _fail(self, failure: dict[str, Any]) -> None:
        self._failures.append(failure)
        if self.leads:
            self._post(self._failures[0])
        for inbox in self._inboxes.values():
            inbox.put(self._failures[0])
        self._has_failed.set()
        # Nothing can wake a thread that waits for a dead peer's gradients on a GPU. Ending the
        # process is as safe as a kill, which a run survives at any moment.
        if not self._has_left.wait(_SECONDS_TO_UNWIND):
            try:
                print("error:", self._failures[0]["why"], file=sys.stderr, flush=True)
                for tell in before_forced_exit:
                    tell(_error_of(self._failures[0]))
            finally:
                os._exit(self._failures[0]["code"])


def check_shares(count: int, **sizes: int) -> None:
    """Refuses a size, named by its config key, that `count` processes cannot divide among them."""
    for key, size in sizes.items():
        if size % count:
            raise UserError(f"{key}: {count} processes cannot share {size} evenly; change it")


def _failure_of(error: BaseException, index: int) -> dict[str, Any]:
    """What the others are told, with the code that the command exits with."""
    why, code = " ".join(str(error).split()), 2 if isinstance(error, UserError) else 1
    if isinstance(error, KeyboardInterrupt):
        code = 128 + getattr(error, "signum", signal.SIGINT)
    if not isinstance(error, UserError | RunError):
        why = f"{type(error).__name__}: {why}"
    why = printable(f"process {index}: {why}")
    return {"why": why, "code": int(code), "machine": is_of_the_machine(error)}


def _error_of(failure: Mapping[str, Any]) -> BaseException:
    if failure["code"] > 128:
        return Interrupted(failure["code"] - 128)
    if failure["machine"]:
        return MachineFault(failure["why"])
    return (UserError if failure["code"] == 2 else RunError)(failure["why"])
