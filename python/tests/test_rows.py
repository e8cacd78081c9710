"""Lists of rows, interleaving, length and padding."""

import pickle
import random
import warnings

import numpy as np
import pytest
import torch
import treecomm
from checks import assert_same, iota, mismatch, on, refused
from torch.utils.data import DistributedSampler


@on(2)
def test_captions_stay_with_their_ids(comm):
    mine = {
        "id": torch.tensor([[0, 1], [2, 3]][comm.rank]),
        "text": [["a", "b"], ["c", "d"]][comm.rank],
    }
    want = {"id": torch.arange(4), "text": ["a", "b", "c", "d"]}
    assert_same(comm.all_gather_concat(mine, lists="rows"), want)
    assert comm.all_gather_concat(mine, lists="tree")["text"] == [["a", "c"], ["b", "d"]]


@on(4)
def test_entries_are_any_trees_and_counts_may_differ(comm):
    def entry(i):
        return {"boxes": iota(i * 9000, 4), "tags": ["t"] * i, "path": {i}, i: np.ones(2)}

    mine = [[entry(0), entry(1)], None, [], [entry(2), "odd", None]][comm.rank]
    got = comm.all_gather_concat({"rows": mine, "pair": (comm.rank, "x"), "none": []}, lists="rows")
    rows = [entry(0), entry(1), entry(2), "odd", None]
    assert_same(got, {"rows": rows, "pair": ([0, 1, 2, 3], ["x"] * 4), "none": []})


@on(2)
def test_rows_where_another_rank_has_no_list(comm):
    with mismatch(comm, '["x"]', "list of rows", "f32[2]"):
        comm.all_gather_concat({"x": [[1, 2], iota(2)][comm.rank]}, lists="rows")
    with mismatch(comm, "lists", "rows", "tree"):
        comm.all_gather_concat([1], lists=["rows", "tree"][comm.rank])
    with refused(comm, "lists", "'tree', 'rows'"):
        comm.all_gather_concat([1], lists=["rows", True][comm.rank])


@pytest.mark.parametrize("order", ["balanced", "zigzag", "interleaved"])
@pytest.mark.parametrize(("length", "ranks"), [(4, 2), (7, 3), (2, 4), (0, 2), (3, 1)])
def test_rows_there_and_back(order, length, ranks):
    def rows(numbers):
        return {
            "images": iota(length, 2)[numbers],
            "captions": [f"c{i}" for i in numbers],
            "crops": [{"pixels": iota(i + 1, 3)} for i in numbers],
            "names": np.array([f"n{i}" for i in numbers], dtype="U2" if numbers else "U"),
            "sizes": (224, 224),
        }

    def body(comm):
        whole = rows(list(range(length)))
        for local, split in [
            comm.dispatch(whole, order=order, lists="rows"),
            comm.scatter(
                whole if comm.rank == ranks - 1 else None, ranks - 1, order=order, lists="rows"
            ),
        ]:
            mine = [i for run in split.ranges(comm.rank) for i in run]
            if order == "interleaved":
                assert mine == list(range(comm.rank, length, ranks))
            assert_same(local, rows(mine))
            assert_same(comm.undispatch(local, split, lists="rows"), whole)
            assert pickle.loads(pickle.dumps(split)) == split

    treecomm.simulate(ranks, body)


@on(2)
def test_only_its_owner_receives_an_entry(comm):
    before = comm.stats()
    crops, _ = comm.scatter([iota(100), iota(1000)], lists="rows")
    assert_same(crops, [iota([100, 1000][comm.rank])])
    assert (comm.stats() - before).bytes_received == [0, 4000][comm.rank]


@on(2)
def test_arrays_of_strings_and_objects(comm):
    mine = {
        "text": np.array([["a"], ["long", "b"]][comm.rank]),
        "grid": np.array([[str(comm.rank), "x"]]),
        "lists": np.fromiter([[comm.rank, 1]], object),
    }
    got = comm.all_gather_concat(mine, lists="rows")
    assert got["text"].tolist() == ["a", "long", "b"] and got["text"].dtype == "U4"
    assert got["grid"].tolist() == [["0", "x"], ["1", "x"]]
    assert got["lists"].shape == (2,) and list(got["lists"]) == [[0, 1], [1, 1]]


@on(2)
def test_a_list_of_another_length(comm):
    batch = {"images": iota(4), "text": ["a"] * 3}
    with refused(comm, '["text"]', "length of 3", '["images"] has 4'):
        comm.dispatch(batch, lists="rows")
    with refused(comm, "rank 0", '["text"]', "length of 3"):
        comm.scatter(batch, lists="rows")
    split = treecomm.SequenceSplit([1, 1])
    with refused(comm, "rank 1", "length of 2"):
        comm.undispatch(["a"] * (comm.rank + 1), split, lists="rows")
    with refused(comm, "length of 1"):
        comm.undispatch({"x": [["a"], 5][comm.rank]}, split, lists="rows")
    with refused(comm, "out"):
        comm.dispatch(iota(2), lists="rows", out=iota(1))
    with refused(comm, "list of rows", "gradients"):
        comm.all_gather_concat([iota(2).requires_grad_()], lists="rows")


def test_a_list_that_looks_like_rows_draws_one_warning():
    def count(call):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("default")
            treecomm.simulate(1, lambda comm: [call(comm) for _ in range(3)])
        assert all('lists="rows"' in str(w.message) and w.filename == __file__ for w in seen)
        return len(seen)

    for x in iota(2, 3), iota(2, 3).requires_grad_():
        batch = {"x": x, "text": ["a", "b"]}
        assert count(lambda comm, batch=batch: comm.all_gather_concat(batch)) == 1
        assert count(lambda comm, batch=batch: comm.dispatch(batch)) == 1
        assert count(lambda comm, batch=batch: comm.scatter(batch, grad=True)) == 1
        assert (
            count(lambda comm, batch=batch: comm.undispatch(batch, treecomm.SequenceSplit([2])))
            == 1
        )
        assert count(lambda comm, batch=batch: comm.dispatch(batch, lists="tree")) == 0
        assert count(lambda comm, batch=batch: comm.dispatch(batch, 1)) == 0
    assert count(lambda comm: comm.dispatch([iota(2), iota(2)])) == 0
    assert count(lambda comm: comm.dispatch((iota(2), np.array(["a", "b"])))) == 1
    assert count(lambda comm: comm.all_gather_concat((iota(1), [np.float32(1)]))) == 1


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_an_error_reaches_every_rank():
    def body(comm):
        with refused(comm, "rank 1", 'lists="rows"'):
            comm.all_gather_concat({"x": iota(comm.rank + 1), "text": ["a", "b"]})

    treecomm.simulate(2, body)


@pytest.mark.parametrize(("samples", "ranks"), [(21, 2), (21, 4), (2, 3), (100_001, 3)])
def test_a_padded_sampler(samples, ranks):
    def body(comm):
        ids = list(DistributedSampler(range(samples), ranks, comm.rank, shuffle=False))
        mine = {
            "ids": torch.tensor(ids),
            "text": list(map(str, ids[:1000])),
            "loss": torch.ones(()),
        }
        if samples > 1000:
            del mine["text"]
        before = comm.stats()
        got = comm.all_gather_concat(mine, lists="rows", order="interleaved", length=samples)
        assert torch.equal(got["ids"], torch.arange(samples)) and got["loss"].shape == (ranks,)
        if samples > 1000:
            others = samples - len(range(comm.rank, samples, ranks))
            assert (comm.stats() - before).bytes_received == 8 * others + 4 * (ranks - 1)
        else:
            assert got["text"] == list(map(str, range(samples)))

    treecomm.simulate(ranks, body)


@on(2)
def test_rows_that_do_not_make_the_length(comm):
    mine = {"x": iota([3, 1][comm.rank])}
    with mismatch(comm, '["x"]', "5 rows", "rank 0 has 3, rank 1 has 1"):
        comm.all_gather_concat(mine, length=5)
    with mismatch(comm, '["x"]', "4 interleaved rows"):
        comm.all_gather_concat(mine, order="interleaved")
    with mismatch(comm, "length"):
        comm.all_gather_concat(mine, length=comm.rank)
    with refused(comm, "length is negative"):
        comm.all_gather_concat(mine, length=-1)


@on(2)
def test_generated_ids_of_differing_widths(comm):
    ids = torch.ones([(2, 5), (1, 7)][comm.rank], dtype=torch.int64)
    want = torch.tensor([[1] * 5 + [-100] * 2] * 2 + [[1] * 7])
    assert_same(comm.all_gather_concat(ids, pad=np.int64(-100)), want)
    mine = {"ids": ids, "mask": ids.bool()}
    got = comm.all_gather_concat(mine, pad={"ids": -100, "mask": False})
    assert_same(got, {"ids": want, "mask": want > 0})
    with refused(comm, '["mask"]', "bool cannot hold -100"):
        comm.all_gather_concat(mine, pad=-100)
    with mismatch(comm, '["mask"]', "bool[2,5]"):
        comm.all_gather_concat(mine, pad={"ids": 0})
    with refused(comm, "pad", "'x'"):
        comm.all_gather_concat(mine, pad="x")
    got = comm.all_gather_concat(ids.bfloat16(), pad=-torch.inf)
    assert_same(got, torch.where(want > 0, 1, -torch.inf).bfloat16())


def joined(parts, dim, interleaves, length, pad):
    """One process's version, row by row."""
    rows = [list(part.unbind(dim)) for part in parts]
    if interleaves:
        rows = [rows[i % len(rows)][i // len(rows)] for i in range(sum(map(len, rows)))]
    else:
        rows = [row for part in rows for row in part]
    shape = [max(part.shape[d] for part in parts) for d in range(parts[0].ndim) if d != dim]
    margins = [
        [n for a, b in zip(shape[::-1], row.shape[::-1], strict=True) for n in (0, a - b)]
        for row in rows
    ]
    padded = [
        torch.nn.functional.pad(row, m, value=pad) for row, m in zip(rows, margins, strict=True)
    ]
    return torch.stack(padded, dim).narrow(dim, 0, len(rows) if length is None else length)


@pytest.mark.parametrize("seed", range(60))
def test_random_options_give_the_values_and_gradients_of_one_process(seed):
    rng = random.Random(seed)
    ranks, ndim, total = rng.randint(1, 4), rng.randint(1, 3), rng.randint(4, 9)
    dim, interleaves, scale = rng.randrange(ndim), rng.random() < 0.5, rng.choice([1, 1, 40])
    length = rng.choice([None, rng.randint(0, total)])
    parts = []
    for rank in range(ranks):
        shape = [rng.randint(1, 3) * scale for _ in range(ndim)]
        shape[dim] = len(range(rank if interleaves else ranks - 1 - rank, total, ranks))
        parts.append(torch.randn(shape, dtype=torch.float64, requires_grad=True))
    want = joined(parts, dim, interleaves, length, 7.5)
    weights = [torch.randn_like(want) for _ in range(ranks)]
    grads = torch.autograd.grad((want * sum(weights)).sum(), parts)
    options = {"order": "interleaved" if interleaves else "rank", "length": length, "pad": 7.5}

    def body(comm):
        mine = parts[comm.rank].detach().requires_grad_()
        got = comm.all_gather_concat(mine, dim - ndim * (seed % 2), **options)
        assert torch.equal(got, want)
        (got * weights[comm.rank]).sum().backward()
        torch.testing.assert_close(mine.grad, grads[comm.rank])
        out = torch.zeros(want.shape[::-1], dtype=want.dtype).permute(*range(ndim)[::-1])
        comm.prepare_all_gather_concat(mine.detach(), dim, out=out, **options).run()
        assert torch.equal(out, want)

    treecomm.simulate(ranks, body, staging_bytes=rng.choice([1 << 14, None]))


@on(2)
def test_rows_that_would_be_paired_wrongly(comm):
    with refused(comm, '["text"]', "no tensor has as many rows"):
        comm.all_gather_concat(
            {"id": iota(2 - comm.rank), "text": ["a"] * (1 + comm.rank)}, lists="rows"
        )
    grid = np.array([["00", "01"], ["10", "11"]])
    mine, _ = comm.scatter({"x": iota(2, 2), "names": grid}, dim=1, lists="rows")
    assert_same(mine["names"], grid[:, comm.rank : comm.rank + 1].copy())
    mixed = comm.all_gather_concat([np.array(["a"]), [1, None]][comm.rank], lists="rows")
    assert list(mixed) == ["a", 1, None]
    with mismatch(comm, "no rows"):
        comm.all_gather_concat(iota(0), length=3)


@on(2)
def test_ranks_compare_their_pads_exactly(comm):
    key, x = "k" * 300, iota(1, comm.rank + 1)
    assert comm.all_gather_concat(x, pad=[0, 0.0][comm.rank]).shape == (2, 2)
    with mismatch(comm, "pad"):
        comm.all_gather_concat({key + "0": x}, pad={key + str(comm.rank): 0})
