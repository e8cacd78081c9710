"""grad=True, and backward passes that ranks run in different orders."""

import warnings

import pytest
import torch
import treecomm
from checks import iota, mismatch, on, refused

RANKS = 3
WEIGHTS = [1.0, 0.0, 3.0]

# Each has what a rank does with its tensor, and what one process does for that rank.
OPERATIONS = {
    "sum": (lambda c, x: c.all_reduce({"x": x, "n": 1}, grad=True)["x"], lambda r, xs: sum(xs)),
    "mean": (lambda c, x: c.all_reduce(x, "mean", grad=True), lambda r, xs: sum(xs) / RANKS),
    "unchecked": (
        lambda c, x: c.all_reduce(x, "mean", check=False, grad=True),
        lambda r, xs: sum(xs) / RANKS,
    ),
    "weighted": (
        lambda c, x: c.all_reduce([x], {}, [WEIGHTS[c.rank]], default_op="mean", grad=True)[0],
        lambda r, xs: (xs[0] + 3 * xs[2]) / 4,
    ),
    "skipped": (
        lambda c, x: c.all_reduce({"x": x if c.rank else None}, "mean", missing="skip", grad=True)[
            "x"
        ],
        lambda r, xs: (xs[1] + xs[2]) / 2,
    ),
    "broadcast": (lambda c, x: c.broadcast({"x": x}, 1, grad=True)["x"], lambda r, xs: xs[1]),
    "scatter": (
        lambda c, x: c.scatter(x, 2, 1, order="zigzag", grad=True)[0],
        lambda r, xs: xs[2][:, [r, 5 - r]],
    ),
    "all_gather": (
        lambda c, x: torch.cat(
            [t[r] for r, t in enumerate(c.all_gather({c.rank: x[: c.rank + 1]}, grad=True))]
        ),
        lambda r, xs: torch.cat([x[: i + 1] for i, x in enumerate(xs)]),
    ),
    "all_to_all": (
        lambda c, x: torch.stack(c.all_to_all(list(x), grad=True)),
        lambda r, xs: torch.stack([x[r] for x in xs]),
    ),
    "send_recv": (
        lambda c, x: c.send_recv(
            x[c.rank :], (c.rank + 1) % RANKS, (c.rank - 1) % RANKS, grad=True
        ),
        lambda r, xs: xs[r - 1][(r - 1) % RANKS :],
    ),
    "to itself": (lambda c, x: c.send_recv(x, c.rank, c.rank, grad=True), lambda r, xs: xs[r]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_gradients_are_those_of_the_sum_of_the_losses(name):
    ours, reference = OPERATIONS[name]
    torch.manual_seed(0)
    xs = [torch.randn(RANKS, 6, dtype=torch.float64, requires_grad=True) for _ in range(RANKS)]

    def loss(rank, y):
        return ((y + rank) ** 3).sum()

    total = sum(loss(rank, reference(rank, xs)) for rank in range(RANKS))
    want = torch.autograd.grad(total, xs, materialize_grads=True)

    def body(comm):
        x = xs[comm.rank].detach().requires_grad_()
        y = ours(comm, x)
        torch.testing.assert_close(y, reference(comm.rank, xs))
        loss(comm.rank, y).backward()
        torch.testing.assert_close(
            torch.zeros_like(x) if x.grad is None else x.grad, want[comm.rank]
        )
        with torch.no_grad():
            assert not ours(comm, x).requires_grad

    treecomm.simulate(RANKS, body)


ALONE = {
    "all_reduce": lambda comm, x, **options: comm.all_reduce(x, **options),
    "broadcast": lambda comm, x, **options: comm.broadcast(x, **options),
    "scatter": lambda comm, x, **options: comm.scatter(x, **options)[0],
    "all_gather": lambda comm, x, **options: comm.all_gather(x, **options)[0],
    "all_to_all": lambda comm, x, **options: comm.all_to_all([x], **options)[0],
    "send_recv": lambda comm, x, **options: comm.send_recv(x, 0, 0, **options),
}


@pytest.mark.parametrize("name", ALONE)
def test_without_the_option_the_result_is_detached_with_one_warning(name):
    def count(x, **options):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("default")
            (got,) = treecomm.simulate(
                1, lambda comm: [ALONE[name](comm, x, **options) for _ in "ab"]
            )
        assert not got[0].requires_grad and torch.equal(got[0], x)
        assert all("grad=True" in str(w.message) and w.filename == __file__ for w in seen)
        return len(seen)

    assert count(iota(2).requires_grad_()) == 1
    assert count(iota(2).requires_grad_(), grad=False) == 0
    assert count(iota(2)) == 0


@on(2)
def test_what_has_no_gradient_is_refused(comm):
    x = iota(2).requires_grad_()
    with refused(comm, '["x"]', "'max'"):
        comm.all_reduce({"x": x if comm.rank else x.detach()}, "max", grad=True)
    with refused(comm, "grad", "`out`"):
        comm.all_reduce(x, grad=True, out=iota(2))
    with refused(comm, "rank 1", "True, False or None"):
        comm.all_reduce(x, grad=[True, "yes"][comm.rank])
    with refused(comm, "grad", "`async_op`"):
        comm.broadcast(x, grad=True, async_op=True).wait()


EVEN = treecomm.SequenceSplit([2, 2])
ROWS, COLUMNS = (treecomm.Layout(treecomm.Mesh([0, 1]), [treecomm.Shard(d)]) for d in (0, 1))
STEPS = {
    "dispatch": lambda comm, x: comm.dispatch(x)[0],
    "concat": lambda comm, x: comm.all_gather_concat(x),
    "heads": lambda comm, x: comm.seq_to_heads(x, EVEN),
    "reshard": lambda comm, x: comm.reshard(x, ROWS, COLUMNS),
    "all_reduce": lambda comm, x: comm.all_reduce(x, grad=True),
    "all_gather": lambda comm, x: sum(comm.all_gather(x, grad=True)),
    "send_recv": lambda comm, x: comm.send_recv(x, 1 - comm.rank, 1 - comm.rank, grad=True),
}


@pytest.mark.parametrize("name", STEPS)
def test_micro_batches_whose_backward_passes_are_swapped(name):
    def body(comm):
        losses = [STEPS[name](comm, iota(2, 2).requires_grad_()).sum() for _ in range(2)]
        with mismatch(comm, "the backward pass to run", "#1", "#2"):
            losses[comm.rank].backward(retain_graph=True)
        for loss in reversed(losses):
            loss.backward()

    treecomm.simulate(2, body)


@on(2)
def test_large_weights_do_not_overflow_a_gradient(comm):
    x = torch.ones(1, dtype=torch.float16, requires_grad=True)
    (comm.all_reduce(x, "mean", weight=4096, grad=True) * 16).sum().backward()
    assert x.grad.item() == 16
