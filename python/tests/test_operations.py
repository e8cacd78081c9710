"""Every operation and option, as Python reaches it. test_processes.py runs these too."""

import datetime
import math

import numpy as np
import pytest
import torch
from checks import assert_same, iota, line, mismatch, on, refused
from torch import tensor, zeros
from treecomm import Error, Layout, Mesh, Partial, Replicate, SequenceSplit, Shard, Spec

LARGE = 300_000  # Elements that make a message of their own on every backend.


@on(5)
def test_broadcast_from_every_root(comm):
    for root in range(comm.size):
        tree = {"small": iota(3) + root, "large": iota(LARGE) + root}
        got = comm.broadcast(tree if comm.rank == root else None, root)
        assert all(torch.equal(got[key], tree[key]) for key in tree)


@on(5)
def test_large_reductions_and_gathers(comm):
    mine = iota(LARGE) * (comm.rank + 1)
    for options in {}, {"deterministic": True}, {"fast_halves": True}, {"any_order": True}:
        assert torch.equal(comm.all_reduce(mine, **options), iota(LARGE) * 15)
    for rank, part in enumerate(comm.all_gather(mine[comm.rank :])):
        assert torch.equal(part, iota(LARGE)[rank:] * (rank + 1))


@on(3)
def test_an_op_for_each_subtree(comm):
    n = comm.rank + 2
    tree = {"loss": float(n), "n": n, "range": [n, tensor(n)], "odds": {"p": np.int32(n)}}
    got = comm.all_reduce(tree, {"loss": "mean", "range": ["min", "max"], "odds": "prod"})
    assert_same(got, {"loss": 3.0, "n": 9, "range": [2, tensor(4)], "odds": {"p": np.int32(24)}})


@on(3)
def test_only_the_root_gets_a_reduction_or_a_gather(comm):
    is_root = comm.rank == 1
    assert_same(comm.reduce([comm.rank], "max", root=1), [2] if is_root else None)
    assert_same(comm.gather({comm.rank: "x"}, 1), [{r: "x"} for r in range(3)] if is_root else None)


@on(2)
def test_concat_stacks_scalars_and_lists_plain_values(comm):
    mine = {"x": iota(2, comm.rank + 1), "id": f"r{comm.rank}", "n": np.int8(comm.rank)}
    want = {"x": tensor([[0.0, 0, 1], [1, 2, 3]]), "id": ["r0", "r1"], "n": np.int8([0, 1])}
    assert_same(comm.all_gather_concat(mine, dim=-1), want)


@on(3)
def test_all_to_all(comm):
    got = comm.all_to_all([{"to": j, "x": iota(comm.rank, j)} for j in range(3)])
    assert_same(got, [{"to": comm.rank, "x": iota(i, comm.rank)} for i in range(3)])
    with refused(comm, "rank 1", "a list with a tree for each rank"):
        comm.all_to_all({0: 1, 1: 1, 2: 1} if comm.rank == 1 else [1, 1, 1])


@on(3)
def test_send_recv_and_a_ring(comm):
    if comm.rank == 0:
        comm.send({"x": iota(LARGE)}, 2)
    elif comm.rank == 2:
        assert torch.equal(comm.recv(0)["x"], iota(LARGE))
    left = (comm.rank - 1) % 3
    assert_same(comm.send_recv([iota(comm.rank)], (comm.rank + 1) % 3, left), [iota(left)])


@on(4)
def test_split(comm):
    half = comm.split(comm.rank % 2, key=-comm.rank)
    assert half.all_gather(comm.rank) == [comm.rank % 2 + 2, comm.rank % 2]
    some = comm.split(None if comm.rank == 0 else 7)
    assert some is None if comm.rank == 0 else some.all_reduce(comm.rank) == 6
    assert half.split(half.rank).all_gather("alone") == ["alone"]
    assert comm.barrier() is None and comm.synchronize() is None


@on(2)
def test_ways_to_deal_a_sequence(comm):
    whole = {"x": iota(2, 8), "name": "kept"}
    for options, columns in [
        ({"order": "zigzag"}, [[0, 1, 6, 7], [2, 3, 4, 5]]),
        ({"sizes": [1, 7]}, [[0], list(range(1, 8))]),
        ({"split": SequenceSplit([5, 3], dim=1)}, [[0, 1, 2, 3, 4], [5, 6, 7]]),
    ]:
        want = {"x": whole["x"][:, columns[comm.rank]], "name": "kept"}
        local, split = comm.dispatch(whole, 1, **options)
        assert_same(local, want)
        assert [row for rows in split.ranges(comm.rank) for row in rows] == columns[comm.rank]
        scattered = comm.scatter(whole if comm.rank == 1 else None, 1, 1, **options)
        assert_same(scattered, (want, split))
        assert_same(comm.undispatch(local, split), whole)


@on(4)
def test_query_heads_land_with_their_kv_head(comm):
    q, k = iota(6, 8, 2), iota(6, 2, 2)
    (my_q, my_k), split = comm.dispatch((q, k))
    want = q.chunk(4, 1)[comm.rank], k.chunk(2, 1)[comm.rank // 2]
    assert_same(comm.seq_to_heads((my_q, my_k), split), want)
    assert_same(comm.seq_to_heads(my_q, split, groups=2, check=False), want[0])
    assert_same(comm.heads_to_seq(want[0], split, heads=[2, 2, 2, 2], check=False), my_q)


@on(2)
def test_layouts_as_a_tree_or_a_function(comm):
    rows, columns = line(comm, Shard(0)), line(comm, Shard(1))
    mine = {"w": [iota(4, 6).chunk(2)[comm.rank]], "kept": iota(comm.rank + 1), "dtype": torch.half}
    want = mine | {"w": [iota(4, 6).chunk(2, 1)[comm.rank]]}
    seen = set()

    def by_rule(path, dtype, ndim):
        seen.add((path, dtype, ndim))
        return columns if ndim == 2 else None

    assert_same(comm.reshard(mine, {"w": [rows]}, {"w": columns, "kept": None}), want)
    assert_same(comm.reshard(mine, {"w": rows}, by_rule), want)
    assert seen == {(("w", 0), "f32", 2), (("kept",), "f32", 1)}


@on(2)
def test_a_layout_function_that_raises_on_one_rank(comm):
    def layout(path, dtype, ndim):
        return {0: line(comm, Replicate())}[comm.rank]

    with refused(comm, "rank 1", '["w"]', "KeyError: 1") as raised:
        comm.reshard({"w": iota(2)}, layout, layout)
    assert isinstance(raised.value.__cause__, KeyError) == (comm.rank == 1)


@on(4)
def test_resharding_between_disjoint_meshes(comm):
    src, dst = Layout(Mesh([0, 1]), [Shard(0)]), Layout(Mesh([2, 3]), [Shard(1)])
    whole = iota(3, 4).numpy()
    mine = {"w": np.array_split(whole, 2)[comm.rank]} if comm.rank < 2 else None
    want = whole[0, :0] if comm.rank < 2 else np.split(whole, 2, 1)[comm.rank - 2]
    for shapes in None, {"w": Spec(np.float32, [3, 4])}, {"w": whole}:
        assert_same(comm.reshard(mine, src, dst, global_shapes=shapes), {"w": want})


@on(4)
def test_distribute_and_collect(comm):
    layout = Layout(Mesh([[0, 1], [2, 3]]), [Shard(0), Shard(0)], shard_order={0: [1, 0]})
    whole = {"w": iota(8), "step": 3}
    mine = comm.distribute(whole if comm.rank == 2 else None, layout, 2)
    assert_same(mine, {"w": iota(8).chunk(4)[[0, 2, 1, 3][comm.rank]], "step": 3})
    assert_same(comm.collect(mine, layout), whole)
    shapes = {"w": torch.empty(8, device="meta"), "step": 3}
    assert_same(
        comm.collect(mine, layout, 1, global_shapes=shapes), whole if comm.rank == 1 else None
    )


@on(3)
def test_call_sharded(comm):
    mesh = Mesh([0, 1])
    rows, columns = Layout(mesh, [Shard(0)]), Layout(mesh, [Shard(1)])
    mine = iota(4, 6).chunk(2)[comm.rank] if comm.rank < 2 else iota(0)

    def call(local):
        return comm.call_sharded(
            ([mine], {"dtype": torch.float64}),
            [[rows]],
            local=local,
            wanted=lambda output: [[columns]] if output.placements == (Shard(0),) else None,
            output_layout=rows,
            output_schema=Spec(torch.float64, [6]),
        )

    got = call(lambda args: args[0][0].sum(0, **args[1]))
    assert_same(got, iota(4, 6).double().sum(0).split([3, 3, 0])[comm.rank])
    if comm.rank < 2:
        with pytest.raises(ZeroDivisionError):
            call(lambda args: 1 / 0)
    else:
        call(print)


def calls(comm):
    """For two ranks that each pass f32[2,2] of rank + 1: name, arguments, and result."""
    split = SequenceSplit([2, 2])
    both = [torch.full((2, 2), 1.0), torch.full((2, 2), 2.0)]
    mine, joined, peer = both[comm.rank], torch.cat(both), 1 - comm.rank
    return [
        ("broadcast", (mine,), both[0]),
        ("all_reduce", (mine,), both[0] * 3),
        ("reduce", (mine,), None if comm.rank else both[0] * 3),
        ("all_gather", (mine,), both),
        ("gather", (mine,), None if comm.rank else both),
        ("all_gather_concat", (mine,), joined),
        ("all_to_all", ([mine, mine],), both),
        ("send_recv", (mine, peer, peer), both[peer]),
        ("scatter", (mine,), both[0][:1]),
        ("undispatch", (mine, split), joined),
        ("seq_to_heads", (mine, split), joined[:, :1]),
        ("heads_to_seq", (mine, SequenceSplit([1, 1])), torch.cat(both, 1)[:1]),
        ("reshard", (mine, line(comm, Partial()), line(comm, Shard(0))), both[0][:1] * 3),
    ], mine


def like(tree, scale):
    return [x * scale for x in tree] if isinstance(tree, list) else tree * scale


@on(2)
def test_every_operation_fills_and_returns_its_out(comm):
    for name, args, want in calls(comm)[0]:
        out = None if want is None else like(want, 0)
        got = getattr(comm, name)(*args, out=out)
        got = got[0] if name == "scatter" else got
        assert_same(out, want)
        assert (
            all(a is b for a, b in zip(got, out, strict=True)) if type(got) is list else got is out
        )


@on(2)
def test_prepared_operations_move_what_the_inputs_now_hold(comm):
    table, mine = calls(comm)
    prepared = [(getattr(comm, f"prepare_{name}")(*args), want) for name, args, want in table]
    wanted = [None if want is None else like(want, 5) for _, want in prepared]
    mine *= 5
    for (operation, _), want in zip(prepared, wanted, strict=True):
        assert operation.run() is operation.result
        assert_same(operation.result, want)


@on(2)
def test_a_prepared_operation_notices_replaced_data(comm):
    mine = torch.full((LARGE,), 2.0)
    prepared = comm.duplicate().prepare_all_reduce(mine)
    mine.data = mine.data.view(2, -1)
    assert torch.equal(prepared.run(), torch.full((LARGE,), 4.0))
    comm.barrier()
    mine.data = [mine.data.clone(), mine.data.t()][comm.rank]
    with pytest.raises(Error, match=r"\.data replaced"):
        prepared.run()


@on(2)
def test_reducing_in_place_and_unchecked(comm):
    grads = {"w": torch.nn.Parameter(torch.ones(3)), "b": np.ones(2)}
    got = comm.all_reduce(grads, out=grads, check=False)
    assert grads["w"].tolist() == [2, 2, 2] and got["b"] is grads["b"] and got["b"].sum() == 4
    with mismatch(comm, "out does not match", "f32[3]"):
        comm.broadcast(iota(2), out=zeros(3) if comm.rank else None)


@on(2)
def test_a_bad_option_on_one_rank_fails_all(comm):
    x, split, rows = iota(2, 2), SequenceSplit([2, 2]), line(comm, Shard(0))
    looped = {}
    looped["again"] = looped
    for name, args, good, bad, words in [
        ("all_reduce", (x,), {}, {"op": "avg"}, "op: expected one of 'sum', 'mean'"),
        ("all_reduce", (x,), {}, {"op": looped}, "depth"),
        ("all_reduce", (x, "mean"), {}, {"weight": "heavy"}, "weight: TypeError"),
        ("all_reduce", (x,), {}, {"missing": None}, "missing: expected one of 'error', 'skip'"),
        ("all_reduce", (x,), {}, {"deterministic": True, "fast_halves": True}, "fast_halves"),
        ("broadcast", (x,), {}, {"timeout": -1}, "timeout: expected a duration"),
        ("all_gather", (x,), {}, {"out": x}, "out: expected a list"),
        ("all_to_all", ([x, x],), {}, {"timeout": math.nan}, "timeout"),
        ("scatter", (x,), {}, {"order": "spiral"}, "order"),
        ("dispatch", (x,), {}, {"sizes": [1, 1], "order": "zigzag"}, "sizes"),
        ("undispatch", (x,), {"split": split}, {"split": [2, 2]}, "expected a SequenceSplit"),
        ("seq_to_heads", (x, split), {}, {"groups": 1.5}, "groups"),
        ("heads_to_seq", (iota(4, 1), split), {}, {"heads": 2}, "heads"),
        ("reshard", (x, rows), {"dst": rows}, {"dst": 2.5}, "dst: expected a Layout"),
        ("reshard", (x, rows), {"dst": rows}, {"dst": "rows"}, "dst: expected a mesh's size"),
        ("all_reduce", (x,), {}, {"any_order": True, "fast_halves": True}, "any_order"),
        ("reshard", (x, rows, rows), {}, {"any_order": True, "deterministic": True}, "any_order"),
        ("reshard", (x, rows), {"dst": rows}, {"dst": looped}, "depth"),
        ("distribute", (x,), {"dst": rows}, {"dst": 1}, "dst"),
        ("collect", (x, rows), {}, {"root": "first"}, "root"),
    ]:
        code = "RESOURCE_EXHAUSTED" if words == "depth" else "INVALID_ARGUMENT"
        with refused(comm, "rank 1", words, code=code):
            getattr(comm, name)(*args, **(bad if comm.rank else good))
    with refused(comm, "rank 1", "timeout"):
        comm.recv(0, timeout="soon") if comm.rank else comm.send(x, 1)


@on(2)
def test_timeouts_counters_and_history(comm):
    comm.timeout = datetime.timedelta(minutes=20)
    assert (comm.timeout, comm.device, comm.closed) == (1200, "cpu", False)
    tree = {str(i): iota(4) for i in range(50)}
    comm.broadcast(tree, timeout=math.inf)
    before = comm.stats()
    comm.broadcast(tree)
    cost = comm.stats() - before
    assert (cost.rounds, cost.bytes_sent + cost.bytes_received) == (1, 800)
    assert "Broadcast" in comm.history() and "test_operations.py:" in comm.history()
    assert comm.to_host(tree)["0"] is comm.to_device(tree)["0"] is tree["0"]
