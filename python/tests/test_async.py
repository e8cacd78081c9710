"""Calls with async_op=True. test_processes.py runs those that take a communicator too."""

import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import treecomm
from checks import assert_same, iota, line, mismatch, on, refused
from processes import launch
from treecomm import Replicate, SequenceSplit, Shard, Spec

LARGE = 300_000  # Elements that make a message of their own on every backend.


def arguments_of_every_operation(comm):
    """By name: the positional arguments and the keywords. `send` and `recv` are left out."""
    rank, size = comm.rank, comm.size
    mine = {"x": iota(2, size) + rank, "n": rank}
    whole = {"x": iota(2 * size, size)}
    part = {"x": whole["x"][2 * rank : 2 * rank + 2]}
    split = SequenceSplit.balanced(2 * size, size)
    rows, columns = line(comm, Shard(0)), line(comm, Shard(1))
    operator = {
        "local": lambda args: args["x"] * 2,
        "wanted": lambda layout: layout,
        "output_layout": line(comm, Replicate()),
        "output_schema": Spec("f32", (2 * size, size)),
    }
    return {
        "broadcast": ([mine, 1], {}),
        "all_reduce": ([{"big": iota(LARGE) + rank, "n": rank}, "mean"], {}),
        "reduce": ([mine], {"root": 1}),
        "all_gather": ([mine], {}),
        "gather": ([mine, 1], {}),
        "all_gather_concat": ([mine], {}),
        "all_to_all": ([[{"to": j} | mine for j in range(size)]], {}),
        "send_recv": ([mine, (rank + 1) % size, (rank - 1) % size], {}),
        "dispatch": ([whole], {}),
        "scatter": ([whole], {}),
        "undispatch": ([part, split], {}),
        "seq_to_heads": ([part, split], {}),
        "heads_to_seq": ([{"x": whole["x"][:, rank : rank + 1]}, split], {}),
        "reshard": ([part, rows, columns], {}),
        "distribute": ([whole, columns], {}),
        "collect": ([part, rows], {}),
        "call_sharded": ([part, rows], operator),
        "transfer": ([None if rank else whole, {"x": torch.zeros(2 * size, size)}], {}),
        "barrier": ([], {}),
    }


def test_every_method_that_takes_async_op_is_tried():
    takes = {
        name
        for name, method in vars(treecomm.Communicator).items()
        if "async_op" in getattr(method, "__nb_signature__", [[""]])[0][0]
    }
    assert takes == {"send", "recv", *treecomm.simulate(2, arguments_of_every_operation)[0]}


@on(3)
def test_every_operation_gives_what_it_gives_blocking(comm):
    calls = arguments_of_every_operation(comm)
    works = {
        name: getattr(comm, name)(*args, **keywords, async_op=True)
        for name, (args, keywords) in calls.items()
    }
    for name, (args, keywords) in reversed(calls.items()):
        got = works[name].wait()
        assert works[name].is_completed() and works[name].wait() is got
        assert_same(got, getattr(comm, name)(*args, **keywords))


@on(2)
def test_a_call_returns_before_the_other_rank_has_come(comm):
    side = comm.duplicate()
    if comm.rank == 0:
        work = comm.recv(1, async_op=True)
        assert not work.is_completed()
        side.barrier()
        assert_same(work.wait(), {"x": iota(LARGE)})
    else:
        side.barrier()
        assert comm.send({"x": iota(LARGE)}, 0, async_op=True).wait() is None


@on(2)
def test_containers_and_plain_values_are_read_at_the_call(comm):
    side = comm.duplicate()
    tree = {"n": 1, "x": [torch.ones(LARGE)]}
    if comm.rank == 1:
        side.barrier()
    work = comm.all_reduce(tree, async_op=True)
    tree["n"] = 100
    tree["x"].clear()
    if comm.rank == 0:
        side.barrier()
    assert_same(work.wait(), {"n": 2, "x": [torch.full([LARGE], 2.0)]})


@on(2)
def test_dropped_work_finishes_and_then_lets_go_of_its_tensors(comm):
    given, out = np.ones(LARGE), np.zeros(LARGE)
    alive = weakref.ref(given)
    comm.all_reduce(given, out=out, async_op=True)
    del given
    comm.barrier()
    assert (out == 2).all()
    deadline = time.monotonic() + 60
    while alive() is not None:
        assert time.monotonic() < deadline
        gc.collect()


@on(2)
def test_a_tensor_may_get_other_data_while_its_call_is_pending(comm):
    side, x = comm.duplicate(), torch.ones(10_000_000)  # Freeing it unmaps it.
    if comm.rank == 1:
        side.barrier()
    work = comm.all_reduce(x, async_op=True)
    x.data = torch.zeros(1)
    if comm.rank == 0:
        side.barrier()
    assert (work.wait() == 2).all()


@on(2)
def test_dropping_a_communicator_does_not_wait_for_its_work(comm):
    dropped = comm.duplicate()
    if comm.rank == 0:
        dropped.send("hello", 1, async_op=True)
        del dropped
        comm.barrier()
    else:
        comm.barrier()
        assert dropped.recv(0) == "hello"


@on(2)
def test_a_refused_call_does_not_keep_its_callers_frame(comm):
    def call():
        local = np.ones(1)
        work = comm.all_gather(torch.ones(2).to_sparse(), async_op=True)
        try:
            work.wait()
        except treecomm.Error:
            return weakref.ref(local)

    alive = call()
    comm.barrier()
    gc.collect()
    assert alive() is None


@on(2)
def test_call_sharded_has_no_future(comm):
    args, keywords = arguments_of_every_operation(comm)["call_sharded"]
    work = comm.call_sharded(*args, **keywords, async_op=True)
    with pytest.raises(treecomm.Error, match="call wait"):
        work.get_future()
    assert_same(work.wait(), iota(4, 2) * 2)


@on(2)
def test_a_prepared_run_outlives_its_prepared(comm):
    grads = {"w": torch.zeros(LARGE)}
    mean = comm.prepare_all_reduce(grads, "mean", out=grads)
    for step in range(3):
        grads["w"].fill_(step + comm.rank)
        work = mean.run(async_op=True)
        if step == 2:
            del mean
        assert (work.wait()["w"] == step + 0.5).all() and (grads["w"] == step + 0.5).all()


@on(2)
def test_errors_come_from_wait_on_every_rank(comm):
    differs = comm.all_reduce({"x": iota(comm.rank + 1)}, async_op=True)
    bad = comm.all_gather({"f": print if comm.rank == 1 else 1}, async_op=True)
    tracked = comm.all_gather_concat(iota(2).requires_grad_(comm.rank == 0), async_op=True)
    fine = comm.all_reduce(1, async_op=True)
    assert fine.wait() == 2
    for _ in range(2):
        with mismatch(comm, "x"):
            differs.wait()
    with refused(comm, "rank 1", "builtin_function"):
        bad.wait()
    with refused(comm, "rank 0", "gradients do not flow through `async_op`"):
        tracked.wait()


@on(2)
def test_futures(comm):
    doubled = comm.all_reduce(iota(3), async_op=True).get_future().then(lambda f: f.value() * 2)
    failed = comm.all_reduce(iota(comm.rank + 1), async_op=True).get_future()
    assert_same(doubled.wait(), iota(3) * 4)
    with pytest.raises(RuntimeError, match="MismatchError"):
        failed.wait()


@on(2)
def test_a_duplicate_serves_a_second_thread_and_fails_alone(comm):
    other = comm.duplicate()
    with ThreadPoolExecutor(1) as thread:
        sums = thread.submit(lambda: [other.all_reduce(i) for i in range(20)])
        assert [comm.broadcast(i) for i in range(20)] == list(range(20))
        assert sums.result() == list(range(0, 40, 2))
    comm.barrier()
    if comm.rank == 0:
        work = other.recv(1, async_op=True)
        other.abort("enough")
        with pytest.raises(treecomm.Error, match="enough"):
            work.wait()
    assert comm.all_reduce(1) == 2


def test_a_callback_cannot_overtake_submitted_calls():
    def body(comm):
        side = comm.duplicate()
        if comm.rank == 1:
            side.barrier()
        first, second = (comm.all_reduce(iota(2), async_op=True) for _ in range(2))
        if comm.rank == 0:
            chained = first.get_future().then(lambda _: comm.all_reduce(iota(2)))
            side.barrier()
            with pytest.raises(RuntimeError, match="duplicate"):
                chained.wait()
        with pytest.raises(treecomm.Error, match="callback"):
            second.wait()

    treecomm.simulate(2, body)


def test_data_moves_while_the_callers_are_busy():
    def body(comm):
        ended = threading.Event()
        comm.all_reduce(iota(LARGE), async_op=True).get_future().then(lambda _: ended.set())
        return ended.wait(60)

    assert treecomm.simulate(2, body) == [True, True]


@pytest.mark.parametrize("seed", range(3))
def test_a_seeded_simulation(seed):
    treecomm.simulate(3, test_every_operation_gives_what_it_gives_blocking.body, seed=seed)
    treecomm.simulate(2, test_a_call_returns_before_the_other_rank_has_come.body, seed=seed)
    treecomm.simulate(2, test_futures.body, seed=seed)


EXITS_WITH_WORK_LEFT = """
import atexit, sys, time
atexit.register(lambda: print("at exit", comm.all_reduce(1, async_op=True).wait()))
import numpy, treecomm
comm = getattr(treecomm, sys.argv[1])()
dropped = comm.duplicate()
if comm.rank == 0:
    dropped.recv(1, async_op=True).get_future()
    dropped.send(numpy.ones(300_000), 1, async_op=True)
    del dropped
else:
    dropped.send(None, 0)
    time.sleep(0.5)
    print("received", dropped.recv(0).sum())
"""


@pytest.mark.parametrize(("backend", "opener"), [("gloo", "from_torch"), ("mpi", "from_mpi")])
def test_exit_waits_for_work(backend, opener):
    output = launch(backend, 2, ["-c", EXITS_WITH_WORK_LEFT, opener])
    assert "received 300000" in output and output.count("at exit") == 2 and "Error" not in output
