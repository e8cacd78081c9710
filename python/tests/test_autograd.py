"""Gradients on simulated ranks, against autograd in one process."""

import inspect
import itertools
import random
import re
from collections import namedtuple

import pytest
import torch
import treecomm
from torch.testing import assert_close
from treecomm import Layout, Mesh, Partial, Replicate, SequenceSplit, Shard

Pair = namedtuple("Pair", "first second")
treecomm.register(Pair)


def noise(seed, *shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def variable(tensor):
    return tensor.detach().clone().requires_grad_()


def score(tensor, seed):
    """A loss whose gradient differs at every element, and with the seed."""
    return (tensor.sin() * noise(seed, *tensor.shape, dtype=tensor.dtype)).sum().real


def rows_of(tensor, split, rank):
    rows = torch.tensor([i for part in split.ranges(rank) for i in part], dtype=torch.int64)
    return tensor.index_select(split.dim, rows)


def backward_rounds(comm, loss):
    before = comm.stats()
    loss.backward()
    return (comm.stats() - before).rounds


SPLITS = {
    "one rank": SequenceSplit.balanced(3, 1),
    "uneven": SequenceSplit.balanced(5, 4),
    "a rank has every row": SequenceSplit.balanced(1, 2),
    "ranks without rows": SequenceSplit([0, 3, 0, 2]),
    "zigzag": SequenceSplit.zigzag(11, 4),
}
each_split = pytest.mark.parametrize("split", SPLITS.values(), ids=SPLITS)
checked_or_not = pytest.mark.parametrize("check", [True, False])


@each_split
@checked_or_not
def test_dispatch_gives_every_rank_the_whole_gradient(split, check):
    ranks = len(split.sizes)
    x, z = noise(0, split.length, 3), noise(1, split.length, dtype=torch.complex128)
    expected = [variable(x), variable(z)]
    parts = itertools.product(expected, range(ranks))
    sum(score(rows_of(whole, split, rank), rank) for whole, rank in parts).backward()

    def step(comm):
        tree = Pair(variable(x), {"z": variable(z)})
        local, _ = comm.dispatch(tree, split=split, check=check)
        (score(local.first, comm.rank) + score(local.second["z"], comm.rank)).backward()
        assert_close([tree.first.grad, tree.second["z"].grad], [e.grad for e in expected])

    treecomm.simulate(ranks, step)


@each_split
def test_undispatch_keeps_its_own_rows_of_the_gradient(split):
    expected = variable(noise(0, split.length, 3))
    score(expected, 1).backward()

    def step(comm):
        local = variable(rows_of(expected, split, comm.rank))
        assert backward_rounds(comm, score(comm.undispatch(local, split), 1)) == 0
        assert_close(local.grad, rows_of(expected.grad, split, comm.rank))

    treecomm.simulate(len(split.sizes), step)


def test_only_leaves_that_require_grad_are_tied():
    def step(comm):
        tree = {
            "x": variable(noise(0, 2, 5)),
            "frozen": noise(1, 2, 5),
            "ids": torch.arange(10).view(2, 5),
            "array": noise(2, 2, 5).numpy(),
            "name": "batch",
        }
        local, split = comm.dispatch(tree, dim=-1)
        whole = comm.undispatch(local, split)
        assert [key for key, x in whole.items() if getattr(x, "requires_grad", False)] == ["x"]
        assert whole.pop("name") == tree.pop("name")
        assert_close(whole, tree)
        whole["x"].square().sum().backward()
        assert_close(tree["x"].grad, 2 * tree["x"])
        with torch.no_grad():
            assert not comm.dispatch(tree, dim=1)[0]["x"].requires_grad

    treecomm.simulate(3, step)


def test_ranks_may_use_different_results_and_order_their_keys_differently():
    def step(comm):
        keys = ["a", "b", "unused"][:: -1 if comm.rank else 1]
        tree = {key: torch.ones(4, requires_grad=True) for key in keys}
        local, _ = comm.dispatch(tree)
        local["ab"[comm.rank]].sum().backward()
        grads = {key: x.grad.tolist() for key, x in tree.items()}
        assert grads == {"a": [1, 1, 0, 0], "b": [0, 0, 1, 1], "unused": [0, 0, 0, 0]}

    treecomm.simulate(2, step)


@pytest.mark.parametrize("rows", [[3], [2, 2], [3, 0, 1], [0, 0], [0, 4]], ids=str)
@pytest.mark.parametrize("dim", [0, -1])
def test_concat_sums_the_gradients_of_every_ranks_loss(rows, dim):
    def inputs(rank):
        matrix = noise(rank, rows[rank], 2)
        return [variable(matrix.T if dim else matrix), variable(noise(rank))]

    expected = [inputs(rank) for rank in range(len(rows))]
    matrices, scalars = zip(*expected, strict=True)
    joined = [torch.cat(matrices, dim), torch.stack(scalars)]
    sum(score(x, rank) for x in joined for rank in range(len(rows))).backward()

    def step(comm):
        tree = inputs(comm.rank)
        *result, names = comm.all_gather_concat([*tree, f"rank {comm.rank}"], dim)
        assert_close(result, joined)
        assert names == [f"rank {rank}" for rank in range(comm.size)]
        sum(score(x, comm.rank) for x in result).backward()
        assert_close([x.grad for x in tree], [x.grad for x in expected[comm.rank]])

    treecomm.simulate(len(rows), step)


NOTHING = {
    "None": lambda: None,
    "None for each leaf": lambda: {"x": None, "ids": None},
    "empty tensors": lambda: {"x": torch.empty(0), "ids": torch.empty(0)},
    "empty tensors that require grad": lambda: {
        "x": torch.empty(0, requires_grad=True),
        "ids": torch.empty(0, requires_grad=True),
    },
}


@pytest.mark.parametrize("nothing", NOTHING.values(), ids=NOTHING)
@pytest.mark.parametrize("idle", [0, 1])
def test_a_rank_with_nothing_to_concat_still_sends_its_gradient(nothing, idle):
    expected = variable(noise(0, 3, 2))
    (score(expected, 0) + score(expected, 1)).backward()

    def step(comm):
        x = variable(expected)
        tree = nothing() if comm.rank == idle else {"x": x, "ids": torch.arange(3)}
        result = comm.all_gather_concat(tree)
        assert not result["ids"].requires_grad
        score(result["x"], comm.rank).backward()
        return x.grad

    assert_close(treecomm.simulate(2, step)[1 - idle], expected.grad)


def test_concat_sums_halves_in_single_precision():
    def step(comm):
        x = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
        (comm.all_gather_concat(x) * [256, 1, 1][comm.rank]).sum().backward()
        return x.grad.item()

    assert treecomm.simulate(3, step) == [258] * 3


def attention(q, k, v):
    k, v = (x.repeat_interleave(q.shape[1] // max(1, x.shape[1]), 1) for x in (k, v))
    weights = torch.einsum("qhd,khd->hqk", q, k).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v)


@each_split
@checked_or_not
@pytest.mark.parametrize(("heads", "kv_heads"), [(8, 4), (5, 5), (8, 2), (6, 2), (4, 1), (1, 1)])
def test_ulysses_attention(split, check, heads, kv_heads):
    ranks = len(split.sizes)
    counts = (heads, kv_heads, kv_heads)
    expected = [variable(noise(i, split.length, count, 2)) for i, count in enumerate(counts)]
    output = attention(*expected)
    # With a single head in every leaf, each rank computes it, and it comes back repeated.
    output = output.repeat(1, ranks, 1) if heads == 1 else output
    sum(score(rows_of(output, split, rank), rank) for rank in range(ranks)).backward()

    def step(comm):
        local = [variable(rows_of(x, split, comm.rank)) for x in expected]
        mine = attention(*comm.seq_to_heads(local, split, check=check))
        shares = None if check else comm.all_gather(mine.shape[1])
        rows = comm.heads_to_seq(mine, split, heads=shares, check=check)
        assert_close(rows, rows_of(output, split, comm.rank))
        score(rows, comm.rank).backward()
        assert_close([x.grad for x in local], [rows_of(x.grad, split, comm.rank) for x in expected])

    treecomm.simulate(ranks, step)


def test_shared_kv_heads_in_a_call_of_their_own():
    split = SequenceSplit.balanced(5, 4, dim=1)
    expected = variable(noise(0, 3, 5, 2))
    sum(score(expected[..., [rank // 2]], rank) for rank in range(4)).backward()

    def step(comm):
        local = variable(rows_of(expected, split, comm.rank))
        score(comm.seq_to_heads(local, split, head_dim=-1, groups=2), comm.rank).backward()
        assert_close(local.grad, rows_of(expected.grad, split, comm.rank))

    treecomm.simulate(4, step)


@pytest.mark.parametrize("split", [SequenceSplit([0, 3, 2]), SequenceSplit.zigzag(7, 3)], ids=str)
def test_heads_to_seq_with_any_shares(split):
    shares = {"a": [2, 1, 3], "b": [0, 4, 0], "c": [1, 1, 1]}
    expected = {key: variable(noise(0, split.length, sum(each))) for key, each in shares.items()}
    sum(score(rows_of(x, split, r), r) for x in expected.values() for r in range(3)).backward()

    def step(comm):
        mine = {k: variable(x.split(shares[k], 1)[comm.rank]) for k, x in expected.items()}
        sum(score(x, comm.rank) for x in comm.heads_to_seq(mine, split).values()).backward()
        for key, x in mine.items():
            assert_close(x.grad, expected[key].grad.split(shares[key], 1)[comm.rank])

    treecomm.simulate(3, step)


REDUCE = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax}
SHAPE = (5, 3)


def random_layout(rng):
    ranks = rng.sample(range(4), 4)
    mesh = Mesh(rng.choice([ranks, ranks[:1], ranks[:2], ranks[:3], [ranks[:2], ranks[2:]]]))
    choices = [Replicate(), Shard(0), Shard(-1), Shard(0, rule="balanced")]
    choices += [Partial(rng.choice(list(REDUCE)))] * 2
    return Layout(mesh, rng.choices(choices, k=mesh.ndim))


def part_of(whole, layout, rank):
    offset, shape = layout.box(SHAPE, rank)
    return whole[tuple(slice(at, at + size) for at, size in zip(offset, shape, strict=True))]


def term_of(layout, rank):
    """Which of the terms of the layout's Partials a rank holds a part of."""
    term = 0
    coordinates = layout.mesh.coordinates(rank)
    for placement, size, index in zip(
        layout.placements, layout.mesh.shape, coordinates, strict=True
    ):
        term = term * size + index if isinstance(placement, Partial) else term
    return term


def combine(terms, layout):
    op = next((p.op for p in layout.placements if isinstance(p, Partial)), "sum")
    return REDUCE[op](terms, 0)


@pytest.mark.parametrize("seed", range(60))
def test_reshard_between_random_layouts(seed):
    rng = random.Random(seed)
    src, middle = random_layout(rng), random_layout(rng)
    everywhere = Layout(Mesh([0, 1, 2, 3]), [Replicate()])
    count = 1 + max(term_of(src, rank) for rank in src.mesh.ranks)
    terms = variable(noise(seed, count, *SHAPE).round())  # With ties, for min and max.
    score(combine(terms, src), 1).backward()
    declared = {"global_shapes": treecomm.Spec(terms.dtype, SHAPE), "check": False}

    def step(comm):
        local, options = None, {}
        if comm.rank in src.mesh:
            local = variable(part_of(terms[term_of(src, comm.rank)], src, comm.rank))
        if seed % 3 == 0:
            options = declared
            local = variable(noise(0, 0)) if local is None else local
        moved = comm.reshard(local, src, middle, **options)
        whole = comm.reshard(moved, middle, everywhere, **options)
        assert_close(whole, combine(terms, src))
        score(whole, 1).backward()
        if comm.rank in src.mesh:
            assert_close(local.grad, part_of(terms.grad[term_of(src, comm.rank)], src, comm.rank))

    treecomm.simulate(4, step, seed=seed)


def test_reshard_to_another_mesh_with_layouts_by_key_and_by_function():
    trainers, servers = Mesh([0, 1]), Mesh([2, 3])
    rows = Layout(trainers, [Shard(0)])
    expected = variable(noise(0, *SHAPE))
    columns = Layout(servers, [Shard(1)])
    sum(score(part_of(expected, columns, rank), rank) for rank in (2, 3)).backward()

    def step(comm):
        tree = None
        if comm.rank in trainers:
            weight = variable(part_of(expected, rows, comm.rank))
            tree = {"layers": [weight], "local": torch.ones(2, requires_grad=True)}
        by_ndim = {2: columns}
        result = comm.reshard(tree, {"layers": [rows]}, lambda path, dtype, ndim: by_ndim.get(ndim))
        by_ndim.clear()  # The backward pass must not ask again.
        score(result["layers"][0], comm.rank).backward()
        if comm.rank in trainers:
            assert result["local"] is tree["local"]
            assert_close(weight.grad, part_of(expected.grad, rows, comm.rank))

    treecomm.simulate(4, step)


SPLIT = SequenceSplit([4, 4])
ROWS, COLUMNS = (Layout(Mesh([0, 1]), [Shard(dim)]) for dim in (0, 1))
OPERATIONS = {
    "dispatch": lambda comm, tree: comm.dispatch(tree)[0],
    "undispatch": lambda comm, tree: comm.undispatch(tree, SPLIT),
    "all_gather_concat": lambda comm, tree: comm.all_gather_concat(tree),
    "seq_to_heads": lambda comm, tree: comm.seq_to_heads(tree, SPLIT),
    "heads_to_seq": lambda comm, tree: comm.heads_to_seq(tree, SequenceSplit([2, 2])),
    "reshard": lambda comm, tree: comm.reshard(tree, ROWS, COLUMNS),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_backward_rounds_do_not_grow_with_leaves(operation):
    def rounds(comm, leaves):
        tree = [variable(noise(i, 4, 2).to([torch.float32, torch.bfloat16][i % 2])) for i in leaves]
        for _ in range(2):  # The second pass knows the structure.
            count = backward_rounds(comm, sum(x.sum() for x in operation(comm, tree)))
        return count

    few, many = treecomm.simulate(2, lambda comm: [rounds(comm, range(n)) for n in (2, 40)])[0]
    assert few == many <= 3


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name != "undispatch"])
def test_ranks_that_disagree_on_what_requires_grad_get_an_error_naming_the_leaf(name):
    def step(comm):
        tree = {"a": variable(noise(0, 4, 2)), "b": [noise(1, 4, 2).requires_grad_(comm.rank == 0)]}
        loss = OPERATIONS[name](comm, tree)["a"].sum()
        with pytest.raises(treecomm.MismatchError, match=r'\["b"\]'):
            loss.backward()
        comm.barrier()

    treecomm.simulate(2, step)


def test_a_rank_that_skips_the_backward_pass_is_an_error_and_no_hang():
    def step(comm):
        local, _ = comm.dispatch(variable(noise(0, 4)))
        with pytest.raises(treecomm.MismatchError, match="Undispatch"):
            local.sum().backward() if comm.rank == 0 else comm.barrier()

    treecomm.simulate(2, step)


def test_second_derivatives_are_refused():
    def step(comm):
        x = variable(noise(0, 4))
        (grad,) = torch.autograd.grad(comm.dispatch(x)[0].square().sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match="differentiate twice"):
            grad.sum().backward()

    treecomm.simulate(2, step)


def test_the_other_operations_return_detached_tensors():
    def step(comm):
        x = variable(noise(0, 4, 2))
        results = [
            comm.broadcast(x),
            comm.all_reduce(x),
            *comm.all_gather(x),
            *comm.all_to_all([x, x]),
            comm.scatter(x)[0],
            comm.send_recv(x, 1 - comm.rank, 1 - comm.rank),
            comm.distribute(x, ROWS),
            comm.collect(x, ROWS),
        ]
        assert not any(result.requires_grad for result in results)

    treecomm.simulate(2, step)


WHOLE, TERMS = (Layout(Mesh([0, 1]), [placement]) for placement in (Replicate(), Partial()))


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "operation",
    [
        OPERATIONS["undispatch"],
        lambda comm, tree: comm.reshard(tree, ROWS, WHOLE),
        lambda comm, tree: comm.reshard(tree, TERMS, WHOLE),
        lambda comm, tree: comm.reshard(tree, WHOLE, WHOLE),
    ],
    ids=["undispatch", "from rows", "from terms", "no move"],
)
def test_inputs_whose_results_share_a_gradient_accumulate_apart(operation, together):
    def step(comm):
        x, y = (torch.ones(4, requires_grad=True) for _ in range(2))
        for _ in range(2):
            a, b = operation(comm, (x, y)) if together else (operation(comm, x), operation(comm, y))
            ((a + b) * torch.ones(len(a))).sum().backward()
        assert x.grad.tolist() == y.grad.tolist() == [2] * 4

    treecomm.simulate(2, step)


def test_undispatch_lets_ranks_disagree_on_what_requires_grad():
    def step(comm):
        a, b = torch.ones(4, requires_grad=True), torch.ones(4, requires_grad=comm.rank == 0)
        sum(comm.undispatch((a, b), SPLIT)).sum().backward()
        return [x.grad if x.grad is None else x.grad.tolist() for x in (a, b)]

    assert treecomm.simulate(2, step) == [[[1] * 4, [1] * 4], [[1] * 4, None]]


def test_history_has_the_programs_lines_for_both_passes():
    def step(comm):
        first = inspect.currentframe().f_lineno
        local, _ = comm.dispatch(variable(noise(0, 4)))
        local.sum().backward()
        sites = re.findall(r"(\w+\.py):(\d+)", comm.history())
        assert sites == [("test_autograd.py", str(first + i)) for i in (1, 2)]

    treecomm.simulate(2, step)
