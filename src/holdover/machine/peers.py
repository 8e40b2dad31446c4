"""`distributed=true`: finding the other processes of a run, and meeting them."""

import ipaddress
import os
import re
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from flax.serialization import msgpack_serialize

from holdover.core.team import Link, Team
from holdover.errors import RunError, UserError

ADDRESS, BIND_ADDRESS = "JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"
COUNT, INDEX = "HOLDOVER_PROCESS_COUNT", "HOLDOVER_PROCESS_INDEX"
SECONDS_TO_MEET = 300
_SECONDS_TO_GREET, _LONGEST_GREETING = 10, 1000
_FIRST_PORT, _PORTS = 61440, 4096  # Linux hands out no port of this range by itself.

Address = tuple[str, int]


class Place(NamedTuple):
    """Where a process stands among those that were started for one run.

    Attributes:
        address: Where the others find process 0.
        bind_address: Where process 0 listens.
        step: Slurm's name for the job step, which keeps apart two runs that have the same port.
        other_node: The name of a node other than that of process 0, if Slurm has given several.
    """

    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]
    address: Address
    bind_address: Address
    step: str = ""
    other_node: str = ""


def place_in(environment: Mapping[str, str] = os.environ) -> Place | None:
    """As our own variables say, or else Slurm's. It is None for a process that has neither."""
    step, address, other_node = "", environment.get(ADDRESS), ""
    if COUNT in environment or INDEX in environment:
        index, count = _number(environment, INDEX), _number(environment, COUNT)
    # A batch script has Slurm's other variables too, but only the tasks of `srun` have this one.
    elif nodes := environment.get("SLURM_STEP_NODELIST"):
        tasks = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in environment else "SLURM_NTASKS"
        index, count = _number(environment, "SLURM_PROCID"), _number(environment, tasks)
        job, number = _number(environment, "SLURM_JOB_ID"), int(environment.get("SLURM_STEP_ID", 0))
        other_node = _last_node(nodes) if re.search(r"[,\[]", nodes) else ""
        host = _first_node(nodes) if other_node else "127.0.0.1"
        address = address or f"{host}:{_FIRST_PORT + (job + 613 * number) % _PORTS}"
        step = f"{job}.{number}"
    else:
        return None
    if index >= count:
        raise UserError(f"{INDEX}: it counts from 0, so it must be below {COUNT}={count}")
    if not address:
        raise UserError(f"distributed: set {ADDRESS} to the HOST:PORT of process 0")
    bind_address = environment.get(BIND_ADDRESS) or address
    addresses = _address(address, ADDRESS), _address(bind_address, BIND_ADDRESS)
    return Place(index, count, *addresses, step, other_node)


def meet(place: Place) -> tuple[Team, str]:
    """Waits for all processes. Returns them, and the address at which they reach this machine."""
    if place.other_node:
        _refuse_name_of_loopback(place)
    deadline = time.monotonic() + SECONDS_TO_MEET
    if place.index:
        return _visit(place, deadline)
    links = _welcome(place, deadline)
    own_host = min(map(_own_host, links.values()), key=is_loopback)
    for link in links.values():
        link.send(msgpack_serialize({"host": own_host}))
    return Team(0, place.count, links), own_host


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


def listen(address: Address) -> socket.socket:
    try:
        family, *_, resolved = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        is_everywhere = resolved[0] == "::"
        return socket.create_server(resolved, family=family, dualstack_ipv6=is_everywhere)
    except OSError as error:
        raise UserError(
            f"distributed: process 0 cannot listen on {as_text(address)}: {error.strerror}; "
            f"set {ADDRESS} to an address of its machine, with a free port"
        ) from error


def connect(address: Address, deadline: float) -> socket.socket:
    """Tries again and again, because process 0 may be the last to start."""
    while True:
        try:
            connection = socket.create_connection(address, _SECONDS_TO_GREET)
            connection.settimeout(None)
            return connection
        except OSError as error:
            if isinstance(error, socket.gaierror) or time.monotonic() > deadline:
                raise RunError(
                    f"distributed: process 0 does not answer at {as_text(address)}: "
                    f"{error.strerror or error}; see whether it has started, or set {ADDRESS}"
                ) from error
            time.sleep(0.1)


def as_text(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _refuse_name_of_loopback(place: Place) -> None:
    """Debian maps a machine's own name to 127.0.1.1, which serves only if all nodes are this one.

    An address in numbers is the user's choice.
    """
    name, port = place.bind_address
    host = _loopback_of(name)
    if host not in (None, name) and not _loopback_of(place.other_node):
        raise UserError(
            f"distributed: {name} stands for {host} here, where no other node can reach process 0; "
            f"mend /etc/hosts, or set {ADDRESS} to IP:{port}, with that node's IP on the network"
        )


def _loopback_of(name: str) -> str | None:
    with suppress(OSError):
        host = str(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0])
        return host if is_loopback(host) else None
    return None


def _visit(place: Place, deadline: float) -> tuple[Team, str]:
    link = Link(connect(place.address, deadline))
    link.send(msgpack_serialize([place.step, place.count, place.index]))
    match _greeting(link, SECONDS_TO_MEET):
        case {"host": str(leaders_host)}:
            # A process on the leader's machine may have come by loopback, which others cannot take.
            own_host = leaders_host if is_loopback(_own_host(link)) else _own_host(link)
            return Team(place.index, place.count, {0: link}), own_host
        case {"why": str(why)}:
            raise UserError(why)
    raise RunError(
        f"distributed: no run has begun at {as_text(place.address)}; see what process 0 says, "
        f"or set {ADDRESS} to a port that nothing else uses"
    )


def _own_host(link: Link) -> str:
    return link.connection.getsockname()[0].removeprefix("::ffff:")


def _welcome(place: Place, deadline: float) -> dict[int, Link]:
    links: dict[int, Link] = {}
    with listen(place.bind_address) as server:
        while missing := sorted(set(range(1, place.count)) - links.keys()):
            server.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                link = Link(server.accept()[0])
            except TimeoutError as error:
                raise RunError(
                    f"distributed: process {missing[0]} of {place.count} has not reached "
                    f"{as_text(server.getsockname()[:2])} in {SECONDS_TO_MEET} s; start it, or "
                    f"set {ADDRESS} to an address of process 0 that it can reach"
                ) from error
            match _greeting(link, _SECONDS_TO_GREET):
                case [place.step, place.count, int(index)] if index in missing:
                    links[index] = link
                case [place.step, int(count), int(index)]:
                    why = (
                        f"distributed: a process says that it is number {index} of {count}, and "
                        f"{missing[0]} of {place.count} is awaited; mend {INDEX} or {COUNT}"
                    )
                    for each in link, *links.values():
                        each.send(msgpack_serialize({"why": why}))
                        each.connection.close()
                    raise UserError(why)
                case _:  # It is no process of this run.
                    link.connection.close()
    return links


def _greeting(link: Link, seconds: float) -> object:
    with suppress(OSError, ValueError):
        link.connection.settimeout(seconds)
        greeting = link.receive(_LONGEST_GREETING)
        link.connection.settimeout(None)
        return greeting
    return None


def _number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name, "")
    if not (text.isascii() and text.isdigit()):
        raise UserError(
            f"distributed: set {name} to a whole number" + f", not {text!r}" * bool(text)
        )
    return int(text)


def _address(text: str, name: str) -> Address:
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not (found and 0 < int(found[3]) < 2**16):
        raise UserError(f"{name}: expected HOST:PORT, such as 127.0.0.1:7700, not {text!r}")
    return found[1] or found[2], int(found[3])


def _first_node(nodes: str) -> str:
    """The first of a list such as `rack[1-2]-gpu[03,07-09],big`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]


def _last_node(nodes: str) -> str:
    return re.sub(r"\[[^\]]*?(\d+)\]", r"\1", nodes).rpartition(",")[2]
