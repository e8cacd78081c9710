"""The simulator, and the tools beside it."""

import json
import random
import threading
import traceback

import pytest
import torch
import treecomm
from checks import assert_same, iota, line, on
from treecomm import Fault, Layout, Mesh, Partial, Replicate, SequenceSplit, Shard, Spec


def test_results_come_in_rank_order():
    got = treecomm.simulate(5, lambda comm: (comm.rank, comm.size, comm.backend))
    assert got == [(rank, 5, "sim") for rank in range(5)]


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize("kind", [ValueError, SystemExit])
def test_an_exception_releases_the_others_and_is_raised_with_its_rank(seed, kind):
    def faulty(comm):
        if comm.rank == 2:
            raise kind("boom")
        comm.barrier()

    with pytest.raises(kind, match="boom") as raised:
        treecomm.simulate(4, faulty, seed)
    assert raised.value.__notes__[0] == "Raised on rank 2 of 4 simulated."
    assert raised.value.__notes__[1:] == ([] if seed is None else ["To replay, pass seed=7."])
    assert traceback.extract_tb(raised.tb)[-1].name == "faulty"


def test_a_mismatch_is_raised_as_one():
    with pytest.raises(treecomm.MismatchError, match="Raised on ranks 0-2 of 3"):
        treecomm.simulate(3, lambda comm: comm.all_reduce({comm.rank: 1}))


def test_a_wait_in_vain_ends_at_once_and_names_its_line():
    with pytest.raises(
        treecomm.Error, match=r"(?s)rank 1 has returned.*test_simulate\.py:"
    ) as raised:
        treecomm.simulate(2, lambda comm: comm.rank or comm.barrier())
    assert raised.value.code == "DEADLINE_EXCEEDED"


def test_a_seed_decides_the_order_of_ranks():
    def order(seed):
        seen = []
        treecomm.simulate(4, lambda c: [(c.barrier(), seen.append(c.rank)) for _ in range(4)], seed)
        return tuple(seen)

    assert order(1) == order(1) and len({order(seed) for seed in range(6)}) > 1


@pytest.mark.parametrize("kind", ["kill", "fail_call", "fail_allocation"])
def test_a_fault_closes_every_rank(kind):
    def body(comm):
        with pytest.raises(treecomm.Error):
            for _ in range(5):
                comm.all_reduce(iota(3))
        return comm.closed

    assert treecomm.simulate(3, body, faults=[Fault(kind, rank=1, at=2)]) == [True] * 3


def test_a_delay_past_the_timeout():
    late = [Fault("delay", rank=1, delay=60)]
    treecomm.simulate(2, lambda comm: comm.barrier(), 0, faults=late, timeout=61)
    with pytest.raises(treecomm.Error):
        treecomm.simulate(2, lambda comm: comm.barrier(), 0, faults=late, timeout=59)
    with pytest.raises(treecomm.Error):
        treecomm.simulate(2, lambda comm: [comm.barrier() for _ in range(99)], 0, fault_rate=0.5)


def test_unchecked_calls_are_audited():
    with pytest.raises(treecomm.MismatchError):
        treecomm.simulate(2, lambda comm: comm.all_reduce({comm.rank: iota(1)}, check=False))


def test_less_staging_takes_more_rounds():
    def rounds(comm):
        comm.broadcast(iota(300, 300).T)
        return comm.stats().rounds

    assert treecomm.simulate(2, rounds, staging_bytes=4096) > treecomm.simulate(2, rounds)


def test_a_waiting_call_lets_other_threads_run_and_abort_it():
    aborted = threading.Event()

    def watch(comm):
        while "Barrier" not in comm.history():
            pass
        comm.abort("the watchdog")

    def body(comm):
        if comm.rank == 1:
            return aborted.wait()
        watchdog = threading.Thread(target=watch, args=[comm])
        watchdog.start()
        try:
            with pytest.raises(treecomm.Error, match="the watchdog"):
                comm.barrier()
        finally:
            aborted.set()
            watchdog.join()

    treecomm.simulate(2, body)


@pytest.mark.parametrize("seed", [None, 3])
def test_what_outlives_its_run_is_closed(seed):
    def body(comm):
        comm.split(0).barrier()
        return comm, comm.split(0), comm.prepare_all_reduce(iota(2))

    comm, part, prepared = treecomm.simulate(2, body, seed)[0]
    for call in comm.barrier, part.barrier, prepared.run:
        with pytest.raises(treecomm.Error):
            call()
    comm.release_memory()


def test_a_trace_has_every_call(tmp_path):
    trace = treecomm.Trace()
    treecomm.simulate(2, lambda comm: comm.all_gather(iota(2)), trace=trace)
    trace.write(tmp_path / "trace.json")
    assert (tmp_path / "trace.json").read_text() == trace.to_json()
    events = json.loads(trace.to_json())["traceEvents"]
    assert sum(event["name"].startswith("AllGather") for event in events) == 2


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: treecomm.simulate(0, print), "not 0"),
        (lambda: treecomm.simulate(1, print, -1), "a seed"),
        (lambda: treecomm.simulate(1, print, faults=[Fault("melt", 0)]), "'kill'"),
        (lambda: treecomm.simulate(1, print, staging_bytes=1), "staging_bytes"),
        (lambda: Mesh([[0, 1], [2]]), "rows of one length"),
        (lambda: Mesh([]), "rows of one length"),
        (lambda: Mesh([0, 0]), "twice"),
        (lambda: Mesh([2**40]), "smaller"),
        (lambda: Mesh([0, 1], names="dp"), "a name for each dim"),
        (lambda: Layout(Mesh([0]), []), "placement"),
        (lambda: Layout(Mesh([0]), ["S0"]), "Shard, Replicate or Partial"),
        (lambda: Layout(Mesh([0]), [Shard(0, sizes=[])]), "a size for each rank"),
        (lambda: Layout(Mesh([0]), [Partial("avg")]), "'mean'"),
        (lambda: SequenceSplit([-1]), "size"),
        (lambda: SequenceSplit([1]).ranges(1), "a rank of the split"),
        (lambda: Spec("f128", []), "no dtype like f128"),
    ],
)
def test_bad_arguments(make, words):
    with pytest.raises(treecomm.Error, match=words):
        make()


def test_meshes_layouts_and_splits_are_values():
    mesh = Mesh(torch.tensor([[4, 5, 6], [7, 8, 9]]), names=("dp", "tp"))
    assert (mesh.shape, mesh.names, mesh.ndim, mesh.size) == ((2, 3), ("dp", "tp"), 2, 6)
    assert (mesh.coordinates(8), mesh.coordinates(0), 8 in mesh) == ((1, 1), None, True)
    assert {mesh.submesh("dp", 8), mesh.submesh([0], 5)} == {Mesh([5, 8])} and mesh != "mesh"
    placements = Shard(0, rule="balanced"), Shard(0)
    layout = Layout(mesh, placements, {0: [1, 0]})
    assert (layout.mesh, layout.placements, layout.shard_order) == (mesh, placements, {0: [1, 0]})
    assert (layout.box([12, 2], 8), layout.box([12, 2], 0)) == (((6, 0), (2, 2)), None)
    assert len({SequenceSplit.balanced(5, 2), SequenceSplit([3, 2])}) == 1
    assert SequenceSplit.zigzag(8, 2).ranges(0) == [range(2), range(6, 8)]


@on(3)
def test_explain_agrees_with_the_counters(comm):
    src, dst = line(comm, Shard(0)), line(comm, Shard(1))
    shapes = {"w": Spec("f32", [7, 5])}
    plan = treecomm.explain(shapes, src, dst)
    before = comm.stats()
    comm.reshard({"w": iota(7, 5).chunk(3)[comm.rank]}, src, dst, global_shapes=shapes, check=False)
    assert plan.ranks[comm.rank].stats == comm.stats() - before
    assert plan.traffic == [[0, 24, 12], [24, 0, 12], [8, 8, 0]] and plan.rounds == 1
    assert treecomm.explain(shapes, "3:S0", "3:S1") == plan and "<svg" in plan.heat_map


def test_random_trees_through_random_layouts():
    rng = random.Random(0)
    for seed in range(20):
        whole = {i: iota(rng.randrange(1, 7), rng.randrange(1, 7)) for i in range(3)}
        choices = [Replicate(), Shard(0), Shard(1), Partial()]
        mesh = Mesh([[0, 1], [2, 3]])
        src, dst = ({i: Layout(mesh, rng.choices(choices, k=2)) for i in whole} for _ in range(2))

        def body(comm, whole=whole, src=src, dst=dst):
            return comm.collect(comm.reshard(comm.distribute(whole, src), src, dst), dst)

        assert_same(treecomm.simulate(4, body, seed), [whole] * 4)
