"""Inputs on which hand-written collectives hang, crash or return wrong values.

test_processes.py runs these on Gloo and MPI too.
"""

import pytest
import torch
from checks import assert_same, iota, line, mismatch, on, refused
from torch import bfloat16, float16, float64, int16, int32, tensor
from treecomm import Partial, Replicate, Shard


def from_root(comm, tree):
    assert_same(comm.broadcast(tree if comm.rank == 0 else None), tree)


@on(2)
def test_a_key_with_a_dot_is_not_a_path(comm):
    from_root(comm, {"a.b": iota(2), "a": {"b": iota(3)}, "": 1, "a/b": 2, 3: 4, "3": 5})


@on(2)
def test_empty_containers_and_plain_values_keep_their_order(comm):
    from_root(comm, {"z": {}, "x": iota(2), "l": [1, (), []], "s": "text", "n": None, "a": iota(1)})


@on(2)
def test_shapes_with_no_elements_no_dims_or_many(comm):
    from_root(comm, [iota(3, 0), iota(0, 4), iota(), iota(1, 2, 1, 2, 1, 2)])


@on(3)
def test_what_receivers_pass_is_ignored_and_untouched(comm):
    mine = iota(6) + 1 if comm.rank == 0 else iota(2, 3, dtype=torch.int64)
    before = mine.clone()
    assert_same(comm.broadcast(mine), iota(6) + 1)
    assert_same(mine, before)


@on(2)
def test_the_root_ends_the_data_with_none(comm):
    assert comm.broadcast(None if comm.rank == 0 else {"stale": iota(2)}) is None


@on(2)
def test_each_step_has_its_own_tree(comm):
    for step in range(3):
        from_root(comm, {"video": iota(2, 2, 3)} if step == 1 else {"images": iota(step + 1, 3)})


@on(2)
def test_ranks_name_different_roots(comm):
    with mismatch(comm, "root", "rank 0", "rank 1"):
        comm.broadcast(iota(2), root=comm.rank)


@on(2)
def test_a_tree_past_the_depth_limit(comm):
    tree = 1
    for _ in range(128):
        tree = [tree]
    assert comm.broadcast(tree) == tree
    with refused(comm, "rank 0", "depth", code="RESOURCE_EXHAUSTED"):
        comm.broadcast([tree])


@on(3)
def test_a_large_leaf_transposed_on_the_root(comm):
    got = comm.broadcast(iota(600, 700).T if comm.rank == 0 else None)
    assert got.is_contiguous() and torch.equal(got, iota(600, 700).T)


@on(2)
def test_ranks_call_different_operations(comm):
    with mismatch(comm, "Broadcast", "AllReduce"):
        (comm.broadcast if comm.rank == 0 else comm.all_reduce)(iota(2))


@on(2)
def test_a_metric_that_one_rank_lacks(comm):
    mine = [{"loss": 1, "extra": 4}, {"loss": 3}][comm.rank]
    with mismatch(comm, '["extra"]', "rank 1"):
        comm.all_reduce(mine, "mean")
    assert_same(comm.all_reduce(mine, "mean", missing="skip"), {"loss": 2.0, "extra": 4.0})


@on(2)
def test_different_keys_are_never_averaged(comm):
    with mismatch(comm, '["even"]'):
        comm.all_reduce([{"even": 0.5}, {"odd": 0.7}][comm.rank], "mean")


@on(2)
def test_keys_are_matched_and_keep_the_callers_order(comm):
    got = comm.all_reduce([{"a": 1, "b": 10}, {"b": 30, "a": 3}][comm.rank], "mean")
    assert_same(got, [{"a": 2.0, "b": 20.0}, {"b": 20.0, "a": 2.0}][comm.rank])


@on(3)
def test_one_rank_has_another_dtype(comm):
    with mismatch(comm, '["x"]', "rank 0 has bf16[1]", "ranks 1-2 have f32[1]"):
        comm.all_reduce({"x": tensor([0.1], dtype=None if comm.rank else bfloat16)})


@on(2)
def test_a_mean_of_integers_is_f64(comm):
    assert_same(comm.all_reduce(tensor(comm.rank + 1), "mean"), tensor(1.5, dtype=float64))


@on(3)
def test_a_weighted_mean(comm):
    got = comm.all_reduce([0.7, 0.8, 0.9][comm.rank], "mean", [256, 256, 10][comm.rank])
    assert got == pytest.approx(0.75287, abs=5e-6)


@on(3)
def test_halves_round_once(comm):
    got = comm.all_reduce(tensor(1 if comm.rank else 256, dtype=bfloat16))
    assert_same(got, tensor(258, dtype=bfloat16))


@on(2)
def test_a_mean_of_halves_does_not_overflow(comm):
    value = tensor(40000, dtype=float16)
    assert_same(comm.all_reduce(value, "mean"), value)


@on(2)
def test_integers_stay_exact_beside_halves(comm):
    got = comm.all_reduce([tensor(1001), tensor(1, dtype=bfloat16)])
    assert_same(got, [tensor(2002), tensor(2, dtype=bfloat16)])


@on(2)
def test_a_sum_of_i16(comm):
    got = comm.all_reduce(tensor([-1, 2, 3, -5], dtype=int16))
    assert_same(got, tensor([-2, 4, 6, -10], dtype=int16))


@on(2)
def test_gathering_a_column(comm):
    assert_same(comm.all_gather(tensor([[0, 0], [1, 1]])[:, 0]), [tensor([0, 1])] * 2)


@on(2)
def test_gathered_ranks_may_differ_in_anything(comm):
    trees = [tensor(1.5), iota(2, 3, dtype=int32)]
    assert_same(comm.all_gather(trees[comm.rank]), trees)


@on(2)
def test_joining_uneven_parts(comm):
    assert_same(comm.all_gather_concat(tensor([[1, 2, 3], [4]][comm.rank])), tensor([1, 2, 3, 4]))


@on(2)
def test_joining_with_a_rank_that_has_nothing(comm):
    assert_same(comm.all_gather_concat([iota(0), iota(3, 2)][comm.rank]), iota(3, 2))


@on(2)
def test_joining_other_dtypes_or_widths(comm):
    for other, name in (iota(2, 4, dtype=int32), "i32[2,4]"), (iota(2, 5), "f32[2,5]"):
        with mismatch(comm, '["x"]', "f32[2,4]", name):
            comm.all_gather_concat({"x": other if comm.rank else iota(2, 4)})


@on(4)
def test_dispatching_few_rows(comm):
    for rows, sizes in (5, [2, 1, 1, 1]), (2, [1, 1, 0, 0]):
        local, split = comm.dispatch(iota(rows, 3))
        assert split.sizes == sizes
        assert_same(local, iota(rows, 3).split(sizes)[comm.rank])
        assert_same(comm.undispatch(local, split), iota(rows, 3))


@on(2)
def test_dispatching_different_lengths(comm):
    with refused(comm, '["b"]'):
        comm.dispatch({"a": iota(4), "b": iota(5)})
    with mismatch(comm, '["a"]', "rank 1"):
        comm.dispatch({"a": iota(4 + comm.rank)})
    assert_same(comm.dispatch(iota(4))[0], iota(4).chunk(2)[comm.rank])


@on(4)
def test_heads_of_an_uneven_sequence(comm):
    local, split = comm.dispatch(iota(5, 4, 2))
    heads = comm.seq_to_heads(local, split)
    assert_same(heads, iota(5, 4, 2).chunk(4, 1)[comm.rank])
    assert_same(comm.heads_to_seq(heads, split), local)


@on(4)
def test_replicating_uneven_shards_adds_no_padding(comm):
    mine = iota(5, 10).split([2, 2, 1, 0])[comm.rank]
    assert_same(comm.reshard(mine, line(comm, Shard(0)), line(comm, Replicate())), iota(5, 10))


@on(4)
def test_shards_must_follow_their_rule(comm):
    mine = {"w": iota(5, 2).split([2, 1, 1, 1])[comm.rank]}
    whole = line(comm, Replicate())
    with mismatch(comm, '["w"]'):
        comm.reshard(mine, line(comm, Shard(0)), whole)
    for shard in Shard(0, rule="balanced"), Shard(0, sizes=[2, 1, 1, 1]):
        assert_same(comm.reshard(mine, line(comm, shard), whole), {"w": iota(5, 2)})


@on(3)
def test_an_integer_through_partial(comm):
    whole, partial = line(comm, Replicate()), line(comm, Partial("sum"))
    assert_same(comm.reshard(comm.reshard(tensor(7), whole, partial), partial, whole), tensor(7))
