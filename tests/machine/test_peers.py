"""How the processes of a run find each other, and end together. Threads stand in for them."""

import errno
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from harness.processes import free_address

from holdover import RunError, UserError
from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.lockstep import Leader, dismiss, follow
from holdover.core.task import State
from holdover.errors import blame
from holdover.machine import peers
from holdover.machine.distributed import cards_for
from holdover.sweeps.job import Failure

SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_NTASKS": "8"}
SRUN |= {"SLURM_STEP_NUM_TASKS": "4"}
BY_HAND = {peers.COUNT: "2", peers.INDEX: "1", peers.ADDRESS: "127.0.0.1:7700"}


@pytest.mark.parametrize(
    ("nodes", "host"),
    [("n7", "127.0.0.1"), ("a,b", "a"), ("n[03-05,9],big", "n03"), ("r[1,2]-n[4-5]", "r1-n4")],
)
def test_under_srun_process_0_listens_on_the_first_node_or_else_on_loopback(nodes, host):
    place = peers.place_in(SRUN | {"SLURM_STEP_NODELIST": nodes})
    assert place[:4] == (1, 4, (host, 61447), (host, 61447))


@pytest.mark.parametrize("index", ["0", "1"])
def test_a_first_node_whose_name_stands_for_loopback_is_refused_at_once(index, monkeypatch):
    hosts = {"n08": "127.0.1.1", "n12": "192.0.2.2"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, *_, **__: [(*"....", (hosts[name], 0))])
    monkeypatch.setattr(peers, "_welcome", lambda *_: 1 / 0)
    monkeypatch.setattr(peers, "_visit", lambda *_: 1 / 0)
    place = peers.place_in(SRUN | {"SLURM_STEP_NODELIST": "n[08,10-12]", "SLURM_PROCID": index})
    with pytest.raises(UserError, match=rf"n08 stands for 127\.0\.1\.1 .* set {peers.ADDRESS}"):
        peers.meet(place)
    # They go on to meet if the name is mended, or if all nodes are one machine.
    for change in {"n08": "192.0.2.1"}, {"n08": "127.0.0.1", "n12": "127.0.0.1"}:
        hosts |= change
        with pytest.raises(ZeroDivisionError):
            peers.meet(place)


def test_a_batch_script_without_srun_has_no_peers():
    assert peers.place_in(SRUN) is None


def test_the_users_addresses_are_honoured_under_srun():
    given = {peers.ADDRESS: "[::1]:5", peers.BIND_ADDRESS: "127.0.0.1:6"}
    place = peers.place_in(SRUN | {"SLURM_STEP_NODELIST": "a,b"} | given)
    assert (place.address, place.bind_address) == (("::1", 5), ("127.0.0.1", 6))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((peers.INDEX, text) for text in ("2", "-1", "")),
        *((peers.COUNT, text) for text in ("two", "0")),
        *((peers.ADDRESS, text) for text in ("", "localhost", "localhost:0", "localhost:70000")),
        (peers.BIND_ADDRESS, "7700"),
    ],
)
def test_a_wrong_variable_is_named(name, value):
    with pytest.raises(UserError, match=name):
        peers.place_in(BY_HAND | {name: value})


def test_processes_that_see_the_same_cards_divide_them():
    views = [["a", list("wxyz")], ["b", list("wxyz")], ["a", list("wxyz")], ["c", []], ["c", []]]
    assert [cards_for(n, views) for n in range(5)] == [[0, 1], None, [2, 3], None, None]
    with pytest.raises(UserError, match="2 processes on a have 1 GPU"):
        cards_for(0, [["a", ["x"]]] * 2)


def in_threads(work, indices=(0, 1, 2), count=3):
    """What each process returned or raised."""
    address = "127.0.0.1", int(free_address().rpartition(":")[2])

    def process(index):
        team, own_host = peers.meet(peers.Place(index, count, address, address))
        assert own_host == "127.0.0.1"
        with team.together():
            return work(team)

    with ThreadPoolExecutor(len(indices)) as pool:
        futures = [pool.submit(process, index) for index in indices]
    return [future.exception() or future.result() for future in futures]


def test_arrays_reach_all_with_their_bits():
    sent = np.array([-0.0, np.nan, 1e-42], "f").repeat(100_000)
    for gathered in in_threads(lambda team: team.gather([team.index, sent])):
        assert [(n, x.tobytes()) for n, x in gathered] == [(n, sent.tobytes()) for n in range(3)]


def test_the_failure_of_one_is_that_of_all():
    def work(team):
        if team.index == 2:
            raise UserError("no data")
        team.gather(0)

    errors = [(type(error), str(error)) for error in in_threads(work)]
    assert errors == [(UserError, "process 2: no data")] * 2 + [(UserError, "no data")]


@pytest.mark.parametrize(
    ("fault", "kind"), [(None, "machine"), (errno.ENOSPC, "machine"), (errno.ENOENT, "other")]
)
def test_a_peers_death_or_full_disk_is_not_held_against_the_settings(fault, kind):
    def work(team):
        if team.index < 2:
            team.gather(0)
        elif fault:  # Without one, its connection closes with no word, as at its death.
            with blame("cannot save", RunError):
                raise OSError(fault, "no luck")

    assert [Failure.of(error).kind for error in in_threads(work)[:2]] == [kind, kind]


def test_two_processes_with_one_number_are_refused():
    errors = in_threads(lambda team: team.gather(0), indices=(0, 1, 1))
    assert all(isinstance(e, UserError) and "number 1 of 3" in str(e) for e in errors), errors


@pytest.mark.parametrize(("index", "why"), [(0, "has not reached"), (1, "does not answer")])
def test_no_process_waits_for_ever_for_one_that_never_starts(index, why, monkeypatch):
    monkeypatch.setattr(peers, "SECONDS_TO_MEET", 0.2)
    (error,) = in_threads(None, indices=[index])
    assert isinstance(error, RunError)
    assert why in str(error)


def test_a_port_that_is_taken_costs_one_line():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(UserError, match="in use"):
        peers.meet(peers.Place(0, 2, other.getsockname(), other.getsockname()))


def test_no_process_waits_for_ever_for_another_program_that_has_the_port(monkeypatch):
    monkeypatch.setattr(peers, "SECONDS_TO_MEET", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(RunError, match="no run"):
        peers.meet(peers.Place(1, 2, other.getsockname(), other.getsockname()))


def test_a_checkpoint_holds_the_leaders_state_although_the_others_have_drifted(tmp_path):
    def work(team):
        def advance(state, clock):
            return jax.tree.map(lambda x: x + 1 + team.index, state), None

        first = State({"a": np.zeros(3, "f"), "b": np.ones(2, "f")}, {"step": np.zeros((), "i")})
        task = SimpleNamespace(init=lambda seed: first, advance=advance)
        if not team.leads:
            return follow(task, team)
        leader = Leader(team, [])
        state, _ = leader.advance(task, first, None)
        Checkpoints(tmp_path).save(state, Position(1), writers=leader)
        return dismiss(team, tmp_path)

    assert in_threads(work) == [None, tmp_path, tmp_path]
    model = Checkpoints(tmp_path).find("last", ["model", "trainer"]).read("model")
    assert jax.tree.map(list, model) == {"a": [1, 1, 1], "b": [2, 2]}


def test_a_process_that_is_stuck_when_its_peer_dies_is_ended_with_one_line():
    code = """import socket, time
from holdover.core import team
team._SECONDS_TO_UNWIND = 0.1
server = socket.create_server(("127.0.0.1", 0))
link = team.Link(socket.create_connection(server.getsockname()))
with team.Team(0, 2, {1: link}).together():
    server.accept()[0].close()
    time.sleep(600)"""
    ended = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=300
    )
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert ended.stderr.startswith("error: process 1 of the run has died")
