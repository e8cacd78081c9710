"""Real batches and real counts of heads."""

import pickle
import warnings

import numpy as np
import pytest
import torch
import treecomm
from torch.nn.functional import scaled_dot_product_attention
from treecomm import SequenceSplit


def randn(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def attend(q, k, v):
    if q.shape[0] == 0:
        return q + k.sum() + v.sum()
    return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(
    ("ranks", "queries", "groups"),
    [(4, 9, 3), (8, 9, 3), (16, 40, 10), (4, 2, 2), (4, 3, 3), (4, 15, 3), (3, 4, 1), (2, 9, 3)],
)
@pytest.mark.parametrize("check", [True, False])
def test_attention_and_its_gradients_equal_those_of_one_process(ranks, queries, groups, check):
    def inputs():
        counts = {"q": queries, "k": groups, "v": groups}
        return {n: randn(h, 11, 4, seed=ord(n)).requires_grad_() for n, h in counts.items()}

    weights = randn(queries, 11, 4)
    expected = inputs()
    output = attend(**expected)
    (output * weights).sum().backward()

    def step(comm):
        whole = inputs()
        local, split = comm.dispatch(whole, 1, order="zigzag")
        rows = split.along(0)
        heads = comm.seq_to_heads(local, rows, 0, queries="q", seq_dim=1, check=check)
        joined = comm.undispatch(comm.heads_to_seq(attend(**heads), rows, 0, seq_dim=1), split)
        torch.testing.assert_close(joined, output)
        (joined * weights).sum().backward()
        for name, x in whole.items():
            torch.testing.assert_close(x.grad, expected[name].grad)

    treecomm.simulate(ranks, step)


@pytest.mark.parametrize(
    ("tree", "queries"),
    [
        (lambda x: (x, x, x), 0),
        (lambda x: (x, x, x), [0]),
        (lambda x: (x, x, x), (True, False, False)),
        (lambda x: {0: x, 1: x}, {0: True}),
        (lambda x: [{"q": x}, x], [(0, "q")]),
    ],
)
def test_named_queries_come_back_as_they_were(tree, queries):
    def step(comm):
        split = SequenceSplit.balanced(4, 4)
        x = torch.tensor([[1.0, 2.0]]) + 10 * comm.rank
        back = comm.heads_to_seq(comm.seq_to_heads(tree(x), split, queries=queries), split)
        assert torch.equal(back[0]["q"] if isinstance(back[0], dict) else back[0], x)
        assert torch.equal(back[1], x.repeat_interleave(2, 1))

    treecomm.simulate(4, step)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_unnamed_queries_are_repeated_with_one_warning(requires_grad):
    def step(comm):
        split = SequenceSplit.balanced(4, 4)
        x = torch.ones(1, 2, requires_grad=requires_grad)
        assert comm.heads_to_seq(comm.seq_to_heads((x, x, x), split), split)[0].shape == (1, 4)
        comm.seq_to_heads((x, x), split, queries=[])
        comm.seq_to_heads((x, x), split, groups=2)
        comm.seq_to_heads((torch.ones(1, 4), x), split)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        treecomm.simulate(4, step)
    assert ["queries=" in str(w.message) for w in caught] == [True] * 4


def test_kv_heads_in_a_call_of_their_own_need_the_count_of_queries():
    def step(comm):
        split, k = SequenceSplit.balanced(4, 4), torch.arange(3.0)[None]
        with pytest.raises(treecomm.Error, match="give query_heads"):
            comm.seq_to_heads(k, split, groups=3)
        return comm.seq_to_heads(k, split, groups=3, query_heads=9)[0].tolist()

    assert treecomm.simulate(4, step) == [[0], [1], [1, 2], [2]]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_dim_beside_a_split_is_ignored_with_one_warning(requires_grad):
    def step(comm):
        x = torch.ones(2, 2, requires_grad=requires_grad)
        split = SequenceSplit.balanced(2, 2)
        assert comm.dispatch(x, 1, split=split)[0].shape == (1, 2)
        assert comm.dispatch(x, 0, split=split)[0].shape == (1, 2)
        local, along = comm.dispatch(x, split=split, seq_dim=1)
        assert (local.shape, along) == ((2, 1), SequenceSplit.balanced(2, 2, 1))
        assert comm.scatter(x.detach(), split=split, seq_dim=1)[0].shape == (2, 1)
        with pytest.raises(treecomm.Error, match="seq_dim"):
            comm.dispatch(x, seq_dim=1)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        treecomm.simulate(2, step)
    assert ["seq_dim=1" in str(w.message) for w in caught] == [True] * 2


def test_the_exchanges_keep_plain_values_and_refuse_0d_tensors():
    def step(comm):
        x, split = torch.ones(2, 2), SequenceSplit.balanced(2, 1)
        for exchange in comm.seq_to_heads, comm.heads_to_seq:
            assert exchange({"x": x, "n": 3}, split)["n"] == 3
            with pytest.raises(treecomm.Error, match=r'\["n"\].*0-d'):
                exchange({"x": x, "n": torch.tensor(3)}, split)

    treecomm.simulate(1, step)


DIMS = {"embeds": 1, "positions": -1, "cu_seqlens": None, "bias": None}


def batch():
    return {
        "embeds": randn(1, 5, 8).requires_grad_(),
        "positions": torch.arange(15).view(3, 1, 5),
        "scale": torch.tensor(2.0, dtype=torch.float64, requires_grad=True),
        "bias": randn(8).requires_grad_(),
        "cu_seqlens": torch.tensor([0, 2, 5]),
    }


def forward(b):
    return (b["embeds"] * b["scale"] + b["bias"]) ** 2 * b["positions"][1, :, :, None]


@pytest.mark.parametrize("scatters", [False, True])
def test_each_leaf_has_its_own_dim(scatters):
    expected = batch()
    forward(expected).sum().backward()

    def step(comm):
        whole = batch()
        options = {"dim": DIMS, "documents": whole["cu_seqlens"]}
        if scatters:
            local, split = comm.scatter(whole, grad=True, **options)
        else:
            local, split = comm.dispatch(whole, **options)
        assert local["positions"][0, 0].tolist() == [[0, 2, 3], [1, 4]][comm.rank]
        assert (split.dim, split.documents, local["scale"].item()) == (1, (0, 2, 5), 2)
        torch.testing.assert_close(comm.undispatch(local, split, DIMS), whole)
        forward(local).sum().backward()
        for name in ["embeds", "scale", "bias"] if comm.rank == 0 or not scatters else []:
            torch.testing.assert_close(whole[name].grad, expected[name].grad)

    treecomm.simulate(2, step)


def test_a_whole_leaf_keeps_its_gradient_there_and_back():
    def step(comm):
        whole = batch()
        back = comm.undispatch(*comm.dispatch(whole, DIMS), DIMS)
        (3 * back["bias"].sum() + 5 * back["scale"]).backward()
        assert (whole["bias"].grad.tolist(), whole["scale"].grad.item()) == ([3] * 8, 5)

    treecomm.simulate(4, step)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": {"embeds": 1}}, r'\["bias"\].*no entry'),
        ({"dim": DIMS | {"embds": 1}}, r'\["embds"\], which is not in the tree'),
        ({"dim": DIMS | {"positions": 0}}, r'\["positions"\].*length of 3'),
        ({"dim": DIMS | {"embeds": "1"}}, "dim"),
        ({"dim": DIMS, "documents": [2, 3]}, "rise from 0"),
        ({"dim": DIMS, "documents": [0, 2, 4]}, "length of 5.*`documents` has 4"),
        ({"dim": DIMS, "documents": []}, "bounds"),
        ({"dim": DIMS, "documents": [0, 5], "sizes": [2, 3]}, "cannot be combined"),
    ],
)
def test_bad_dims_and_documents_fail_on_every_rank(options, message):
    def step(comm):
        with pytest.raises(treecomm.Error, match=message):
            comm.dispatch(batch(), **(options if comm.rank == 1 else {"dim": DIMS}))
        assert comm.all_reduce(1) == 2

    treecomm.simulate(2, step)


def test_lists_of_rows_go_with_a_tree_of_dims():
    def step(comm):
        whole = {"x": torch.zeros(3, 2), "text": ["a", "b"]}
        local, split = comm.dispatch(whole, {"x": 1}, lists="rows")
        assert (local["x"].shape, local["text"]) == ((3, 1), ["ab"[comm.rank]])
        assert comm.undispatch(local, split, {"x": 1}, lists="rows")["text"] == ["a", "b"]
        with pytest.raises(treecomm.Error, match="cannot be left whole"):
            comm.dispatch(whole, {"x": 1, "text": None}, lists="rows")

    treecomm.simulate(2, step)


@pytest.mark.parametrize(
    ("order", "rows"),
    [
        ("balanced", [0, 1, 4, 5, 6, 7]),
        ("zigzag", [0, 3, 4, 5, 10, 11]),
        ("interleaved", [0, 2, 4, 6, 8, 10]),
    ],
)
def test_the_order_applies_within_each_document(order, rows):
    split = SequenceSplit.of_documents(np.array([0, 4, 12], np.int32), 2, order=order)
    assert [row for run in split.ranges(0) for row in run] == rows
    assert pickle.loads(pickle.dumps(split)).ranges(1) == split.ranges(1)
    assert SequenceSplit.of_documents([0, 12], 2, order=order) == getattr(SequenceSplit, order)(
        12, 2
    )
