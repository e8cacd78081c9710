"""torch.compile, against eager calls on the same ranks."""

import ast
import copy
import dataclasses
import gc
import math
import pickle
import re
import sys
import warnings
from collections import OrderedDict, namedtuple

import processes
import pytest
import torch
import treecomm
from checks import iota, line, mismatch, refused
from test_training import run_snippets
from torch._dynamo.exc import Unsupported
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint
from treecomm import Layout, Mesh, Partial, Replicate, SequenceSplit, Shard, Spec

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="needs PyTorch 2.13")

Pair = treecomm.register(namedtuple("Pair", "first second"))


@treecomm.register
@dataclasses.dataclass
class Batch:
    ids: torch.Tensor
    name: str


@pytest.fixture(autouse=True)
def no_graphs_of_other_tests():
    torch.compiler.reset()


def simulate(ranks, fn):
    """With a seed ranks take turns, as they must: the compiler has state that threads share."""
    return treecomm.simulate(ranks, fn, seed=0)


def compiled(fn, backend="aot_eager"):
    return torch.compile(fn, backend=backend, fullgraph=True)


def noise(seed, *shape):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)


def calls_since(comm, number):
    calls = re.findall(r"^(\w+) #(\d+)", comm.history(), re.MULTILINE)
    return [name for name, later in calls if int(later) > number]


def outcome(fn, comm, *args):
    """The result, which of its leaves require grad, and the arguments' gradients."""
    args = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), args)
    leaves, structure = tree_flatten(fn(comm, *args))
    tracked = [x for x in leaves if getattr(x, "requires_grad", False)]
    if tracked:
        sum((x.sin() * noise(i, *x.shape)).sum() for i, x in enumerate(tracked)).backward()
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    others = [x for x in leaves if not isinstance(x, torch.Tensor)]
    grads = [x.grad for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
    return (tensors, grads), (structure, others, [x.requires_grad for x in tensors])


def assert_as_eager(fn, graph, comm, *args):
    want, got = outcome(fn, comm, *args), outcome(graph, comm, *args)
    assert_close(got[0], want[0])
    assert got[1] == want[1]


def check(ranks, fn, arguments):
    """On simulated ranks, where each passes `arguments(comm)`. Also checks the promised shapes."""

    def with_shapes(comm, *args):
        result = fn(comm, *args)
        tensors = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        return result, [(*x.shape, x.dtype, x.is_contiguous() or not is_graph()) for x in tensors]

    is_graph, graph = torch.compiler.is_dynamo_compiling, compiled(with_shapes)
    simulate(ranks, lambda comm: assert_as_eager(with_shapes, graph, comm, *arguments(comm)))


def attention(comm, x, weight, split):
    q, k, v = (x @ weight).unflatten(-1, (8, 2)).split([4, 2, 2], 1)
    q, k, v = (t.transpose(0, 1)[None] for t in comm.seq_to_heads((q, k, v), split))
    out = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return x + comm.heads_to_seq(out[0].transpose(0, 1), split, heads=[2, 2]).flatten(1)


def two_layers(comm, x, weight):
    x, split = comm.dispatch(x)
    x = attention(comm, attention(comm, x, weight, split), weight, split)
    return comm.undispatch(x, split), comm.all_reduce(x.sum(), "mean", grad=True)


# Results and gradients


@pytest.mark.parametrize(
    "options",
    [{"order": "zigzag"}, {"order": "interleaved", "dim": -1}, {"sizes": [0, 5]}],
    ids=str,
)
def test_dispatch_and_undispatch(options):
    def fn(comm, tree):
        local, split = comm.dispatch(tree, **options)
        return local, split.sizes, split.dim, comm.undispatch(local, split)

    ids = iota(5, 5, dtype=torch.int64)
    check(2, fn, lambda comm: [{"x": noise(0, 5, 5).T, 3: (ids, None, comm.rank, "text")}])


def test_a_dim_for_each_leaf():
    dims = {"embeds": 1, "positions": 2, "table": None, "step": 0}

    def fn(comm, batch):
        local, split = comm.dispatch(batch, dims)
        again, _ = comm.dispatch(batch["positions"], split=split, seq_dim=2)
        return local, again, split.dim, comm.undispatch(local, split, dims)

    batch = {"positions": iota(3, 1, 5), "embeds": noise(0, 1, 5, 2), "table": noise(1, 4)}
    check(2, fn, lambda comm: [batch | {"step": torch.tensor(7)}])


@pytest.mark.parametrize("kind", [list, torch.tensor])
def test_documents(kind):
    def fn(comm, x, documents):
        local, split = comm.dispatch(x, documents=documents, order="zigzag")
        return local, comm.undispatch(local * 2, split), split

    graph = compiled(fn)

    def body(comm):
        assert_as_eager(fn, graph, comm, noise(0, 12), kind([0, 5, 12]))
        assert graph(comm, iota(12), kind([0, 4, 12]))[0].tolist() == rows[comm.rank]
        with refused(comm, "documents"):
            graph(comm, iota(12), kind([0, [4, 14][comm.rank], 12]))

    rows = [[0, 3, 4, 5, 10, 11], [1, 2, 6, 7, 8, 9]]
    simulate(2, body)


def test_heads_that_ranks_do_not_divide():
    def fn(comm, qkv):
        split = SequenceSplit.balanced(2, comm.size)
        heads = comm.seq_to_heads(qkv, split, 0, queries="q", seq_dim=1)
        return heads, comm.heads_to_seq(heads["q"], split, 0, heads=[2, 1, 1], seq_dim=1)

    def arguments(comm):
        rows = [1, 1, 0][comm.rank]
        return [{"q": noise(comm.rank, 4, rows, 2), "k": noise(3 + comm.rank, 2, rows, 2)}]

    check(3, fn, arguments)


def test_heads_to_seq_of_equal_counts():
    def fn(comm, x, y):
        split = SequenceSplit([1, 2])
        return comm.heads_to_seq([x, y], split), comm.heads_to_seq(x, split, check=False)

    check(2, fn, lambda comm: [noise(comm.rank, 3, 2), noise(2 + comm.rank, 3, 1)])


def test_all_gather_concat():
    def fn(comm, x, uneven):
        return (
            comm.all_gather_concat({"x": x, "sum": x.sum(), "none": None}, 1),
            comm.all_gather_concat(x, order="interleaved", length=3, pad=-math.inf),
            comm.all_gather_concat(uneven, length=4),
        )

    check(2, fn, lambda comm: [noise(comm.rank, 2, 3), noise(5, 1 + 2 * comm.rank)])


def test_all_reduce():
    def fn(comm, tree, weight):
        ops = {"x": "mean", "mean": "mean", "max": "max"}
        return (
            comm.all_reduce(tree, ops, weight, grad=True, deterministic=True, timeout=math.inf),
            comm.all_reduce(tree["x"], "mean", tree["max"], grad=True),
            comm.all_reduce(tree["x"], "prod", grad=False),
        )

    def arguments(comm):
        n = torch.tensor(1 + comm.rank)
        return {"x": noise(comm.rank, 3), "mean": n, "max": n + 1, "count": n > 0}, 0.5 + comm.rank

    check(2, fn, arguments)


def test_reshard():
    mesh = Mesh([[0, 1], [2, 3]], ["dp", "tp"])
    src = {
        "rows": Layout(mesh, [Shard(0), Shard(0)], {0: [1, 0]}),
        "max": Layout(mesh, [Partial("max"), Shard(1, [1, 2])]),
    }

    def dst(path, dtype, ndim):
        rule = "chunk" if (path, dtype, ndim) == (("rows",), "f64", 2) else "balanced"
        return Layout(Mesh(range(3)), [Shard(-1, rule=rule)])

    def fn(comm, tree):
        return comm.reshard(tree, src, dst)

    def arguments(comm):
        tree = {"rows": noise(comm.rank, 1, 4), "max": noise(comm.rank, 2, 1 + comm.rank % 2)}
        return [tree | {"stays": noise(9, comm.rank)}]

    check(4, fn, arguments)


def test_reshard_from_some_ranks_with_global_shapes():
    def fn(comm, tree):
        shapes = {"w": Spec(torch.float32, [5, 2]), "b": [Spec("i64", [])]}
        src, dst = Layout(Mesh([0]), [Replicate()]), line(comm, Replicate())
        return comm.reshard(tree, src, {"w": line(comm, Shard(0)), "b": dst}, global_shapes=shapes)

    check(2, fn, lambda comm: [None if comm.rank else {"w": iota(5, 2), "b": [torch.tensor(4)]}])


def test_reshard_with_layouts_as_text():
    def fn(comm, x):
        return comm.reshard({"x": x}, "2:S0", "2:S1")

    check(2, fn, lambda comm: [noise(comm.rank, 2, 3)])


def test_containers_come_back_as_from_an_eager_call():
    def fn(comm, x):
        tree = [Pair(x, Batch(x + 1, "name")), OrderedDict(z=x, a=x), namedtuple_of_no_name(x)]
        return comm.dispatch(tree)[0]

    namedtuple_of_no_name = namedtuple("Unregistered", "only")
    graph = compiled(fn)

    def body(comm):
        assert repr(graph(comm, iota(2))) == repr(fn(comm, iota(2)))

    simulate(2, body)


def test_an_unset_grad_warns_and_detaches():
    graph = compiled(lambda comm, x: comm.all_reduce(x * 2))
    with pytest.warns(UserWarning, match="Pass grad=True"):
        (result,) = simulate(1, lambda comm: graph(comm, torch.ones(1, requires_grad=True)))
    assert result.tolist() == [2] and not result.requires_grad


# One graph, in order


def test_no_call_is_dropped_merged_or_moved():
    def fn(comm, x):
        split = SequenceSplit.balanced(2, comm.size)
        comm.all_reduce(x.detach())
        comm.all_reduce(x.detach())
        first = comm.seq_to_heads(x, split)
        comm.undispatch(x, split)
        second = comm.all_reduce(x, grad=True)
        third, _ = comm.dispatch(x, 1)
        return third.sum() + first.sum() + second.sum()

    def calls(comm, fn):
        before = comm._latest_collective()
        fn(comm, noise(0, 1, 2)).backward()
        return calls_since(comm, before)

    forward = ["AllReduce", "AllReduce", "SeqToHeads", "Undispatch", "AllReduce", "Dispatch"]
    want = [*forward, "Undispatch", "AllReduce", "HeadsToSeq"]
    for each in (fn, compiled(fn), compiled(fn, "inductor")):
        assert simulate(2, lambda comm, each=each: calls(comm, each)) == [want, want]


class Holder(torch.nn.Module):
    def forward(self, comm, x):
        return exchange(comm, x, self.split)


def exchange(comm, x, split):
    there = comm.seq_to_heads(x, split).cumsum(0)
    return x + comm.heads_to_seq(there, split, heads=[1, 1]) / split.length


@pytest.mark.parametrize("source", ["made", "dispatch", "argument", "attribute", "documents"])
def test_changing_lengths_stop_recompiling(source):
    def made(comm, x, length):
        return exchange(comm, x, SequenceSplit.zigzag(length, comm.size))

    def dispatched(comm, whole):
        return exchange(comm, *comm.dispatch(whole, order="zigzag"))

    counter = CompileCounterWithBackend("aot_eager")

    def body(comm):
        holder, frames = Holder(), []
        for step, length in enumerate([8, 11, 14, 9, 64]):
            split = holder.split = SequenceSplit.zigzag(length, 2)
            if source == "documents":
                split = SequenceSplit.of_documents([*range(step + 1), length], 2, order="zigzag")
            x = noise(comm.rank, split.sizes[comm.rank], 2)
            fn, *args = {
                "made": (made, x, length),
                "dispatch": (dispatched, noise(0, length, 2)),
                "attribute": (holder, x),
            }.get(source, (exchange, x, split))
            assert_as_eager(fn, compiled(fn, counter), comm, *args)
            comm.barrier()
            frames.append(counter.frame_count)
            comm.barrier()
        assert frames[1] == frames[-1] <= 2 * comm.size, frames

    simulate(2, body)


def test_changing_weights_lengths_and_shapes_stop_recompiling():
    def fn(comm, x, weight, rows):
        shapes = Spec(x.dtype, [rows])
        src, dst = line(comm, Shard(0, rule="balanced")), line(comm, Shard(0))
        moved = comm.reshard(x, src, dst, global_shapes=shapes)
        mean = comm.all_reduce(x.sum(), "mean", weight, grad=True)
        return moved, mean, comm.all_gather_concat(x, length=rows)

    counter = CompileCounterWithBackend("aot_eager")

    def body(comm):
        for rows in (8, 11, 14, 9):
            x = noise(comm.rank, (rows + 1 - comm.rank) // 2)
            assert_as_eager(fn, compiled(fn, counter), comm, x, rows / 7 + comm.rank, rows)

    simulate(2, body)
    assert counter.frame_count == 4


def test_a_graph_that_depends_on_a_length_is_not_used_for_another():
    graph = compiled(lambda x, split: x * (2 if split.length > 9 else 3) + split.sizes[1])
    lengths = [5, 12, 9, 0]
    got = [graph(torch.ones(()), SequenceSplit.balanced(n, 2)).item() for n in lengths]
    assert got == [5, 8, 7, 3]


@pytest.mark.parametrize("where", ["inside", "around"])
def test_activation_checkpointing(where):
    def layers(layer):
        def fn(comm, x, weight):
            x, split = comm.dispatch(x)
            for _ in range(2):
                x = checkpoint(layer, comm, x, weight, split, use_reentrant=False)
            return x

        return fn

    graph = compiled(layers(attention)) if where == "inside" else layers(compiled(attention))

    def body(comm):
        assert_as_eager(layers(attention), graph, comm, noise(0, 5, 8), noise(1, 8, 16))
        result = graph(comm, noise(0, 5, 8), noise(1, 8, 16))
        before = comm._latest_collective()
        result.sum().backward()
        each_layer = ["SeqToHeads", "HeadsToSeq"] * (1 if where == "inside" else 2)
        assert calls_since(comm, before) == [*each_layer * 2, "Undispatch"]

    simulate(2, body)


def test_a_graph_uses_the_communicator_that_it_is_given():
    def fn(first, second, x):
        return first.all_reduce(x), second.all_reduce(x * first.size + second.rank)

    graph = compiled(fn)

    def body(comm):
        other, alone = comm.duplicate(), comm.split(comm.rank)
        for pair in [(comm, other), (other, comm), (comm, alone)]:
            before = [each._latest_collective() for each in pair]
            got = graph(*pair, torch.tensor(1 + comm.rank))
            assert [each._latest_collective() - 1 for each in pair] == before
            assert [x.item() for x in got] == [3, 7 if pair[1].size == 2 else 2 + 2 * comm.rank]

    simulate(2, body)


def test_no_graph_holds_its_communicator():
    """So none can come from a cache with another process's."""
    counter = CompileCounterWithBackend("aot_eager")
    graph = compiled(lambda comm, x: comm.all_reduce(x, grad=True), counter)

    def body(comm):
        for each in (comm, comm.duplicate()):
            before = each._latest_collective()
            graph(each, noise(0, 2)).sum().backward()
            assert calls_since(each, before) == ["AllReduce", "AllReduce"]

    simulate(1, body)
    assert counter.frame_count == 1


def test_a_split_that_leaves_a_graph_is_a_split():
    graph = compiled(lambda comm, x: comm.dispatch(x, order="zigzag"))

    def body(comm):
        local, split = graph(comm, iota(5))
        native = SequenceSplit.zigzag(5, 2)
        assert split == native == split and hash(split) == hash(native)
        assert repr(split) == repr(native)
        assert pickle.loads(pickle.dumps(split)) == copy.deepcopy(split) == native
        assert (split.length, split.sizes, split.ranges(1)) == (5, [3, 2], [range(2, 4)])
        assert comm.undispatch(local, split).tolist() == [0, 1, 2, 3, 4]
        assert comm.scatter(iota(5), split=split)[0].tolist() == local.tolist()
        assert compiled(lambda x, split: comm.undispatch(x, split))(local, split).sum() == 10

    simulate(2, body)


# Errors


def test_errors_are_those_of_eager_calls():
    def errors(comm, prepare):
        cases = [
            (lambda x: comm.all_reduce({"a": [x]}), iota(1 + comm.rank)),
            (lambda x: comm.all_reduce(x, "max", grad=True), noise(0, 1)),
            (lambda x: comm.dispatch({"a": x}, 2 * comm.rank), iota(2)),
            (lambda x: comm.undispatch(x, SequenceSplit([1, 1, 1])), iota(1)),
            (lambda x: comm.seq_to_heads(x, SequenceSplit([1, 1]), 4), iota(1, 2)),
        ]
        found = []
        for fn, x in cases:
            with pytest.raises(treecomm.Error) as raised:
                prepare(fn)(x)
            found.append(
                (raised.type, raised.value.code, re.sub(r"\S+:\d+", "", str(raised.value)))
            )
        return found

    eager = simulate(2, lambda comm: errors(comm, lambda fn: fn))
    assert simulate(2, lambda comm: errors(comm, compiled)) == eager


@pytest.mark.parametrize("remedy", ["length", "heads", "global_shapes"])
def test_unequal_parts_are_an_error_on_every_rank(remedy):
    def fn(comm, x):
        if remedy == "length":
            return comm.all_gather_concat({"x": x}, 1)
        if remedy == "heads":
            return comm.heads_to_seq({"x": x}, SequenceSplit.balanced(3, 3))
        return comm.reshard({"x": x}, line(comm, Shard(1)), line(comm, Replicate()))

    def body(comm):
        widths = [2, 2, 1] if remedy == "global_shapes" else [1, 2, 3]  # Rank 1 has the mean.
        with mismatch(comm, '["x"]', "parts are equal", f"pass `{remedy}`"):
            compiled(fn)(comm, iota(3, widths[comm.rank]))

    simulate(3, body)


def test_backward_passes_in_different_orders_are_an_error():
    graph = compiled(lambda comm, x: comm.all_reduce(x, grad=True).sum())

    def body(comm):
        losses = [graph(comm, noise(seed, 2)) for seed in range(2)]
        with mismatch(comm, "backward"):
            losses[comm.rank].backward()

    simulate(2, body)


def test_a_communicator_that_is_gone_is_an_error():
    def body(comm):
        loss = compiled(lambda comm, x: comm.all_reduce(x, grad=True))(comm.duplicate(), noise(0))
        torch.compiler.reset()
        gc.collect()
        with refused(comm, "communicator of a compiled call is gone"):
            loss.backward()

    simulate(1, body)


UNTRACEABLE = {
    "`out`": lambda comm, x: comm.all_reduce(x, out=torch.empty(2)),
    "async_op=True": lambda comm, x: comm.all_reduce(x, async_op=True).wait(),
    "missing='skip'": lambda comm, x: comm.all_reduce(x, missing="skip"),
    "lists='rows'": lambda comm, x: comm.all_gather_concat(x, lists="rows"),
    'the int at ["n"]': lambda comm, x: comm.all_reduce({"x": x, "n": 1})["x"],
    "method `broadcast`": lambda comm, x: comm.broadcast(x) * Mesh([1, 0]).coordinates(0)[0],
    "SequenceSplit.ranges": lambda comm, x: x[: comm.dispatch(x)[1].ranges(0)[0].stop],
}


@pytest.mark.parametrize("words", UNTRACEABLE)
def test_what_cannot_be_traced_is_named_or_runs_eagerly(words):
    def body(comm):
        with pytest.raises(Unsupported, match=re.escape(words)):
            compiled(UNTRACEABLE[words])(comm, iota(2))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Dynamo's, on `wait`.
            broken = torch.compile(UNTRACEABLE[words], backend="aot_eager")
            assert broken(comm, iota(2)).tolist() == [0, 1]

    simulate(1, body)


def test_the_operators_know_every_option():
    from treecomm._compile_operators import DEFAULTS

    stubs = ast.parse((processes.PACKAGE / "_core.pyi").read_text())
    for method in ast.walk(stubs):
        if isinstance(method, ast.FunctionDef) and method.name in DEFAULTS:
            names = {x.arg for x in method.args.args + method.args.kwonlyargs}
            assert names - {"self", "tree", "async_op", "out"} == set(DEFAULTS[method.name]) - {
                "out"
            }


# Inductor, and real processes


def with_inductor(comm):
    graph = compiled(two_layers, "inductor")
    for length in (6, 9, 12):
        assert_as_eager(two_layers, graph, comm, noise(0, length, 8), noise(1, 8, 16))
    assert counters["stats"]["unique_graphs"] == 2
    run_snippets("docs/compile.md")


def test_inductor_and_the_manual_on_processes():
    processes.run("shm", 2, with_inductor)


def test_inductor_may_overwrite_results():
    def fn(comm, x):
        y = x + 1
        local, split = comm.dispatch({"a": y, "b": y, "small": y[:, 0] > 2, "strided": y.T})
        whole = comm.undispatch(local["a"], split)
        return whole.mul_(2), local["a"].add_(1), local["b"] * 3, local["strided"], y * 5

    def body(comm):
        got, x = compiled(fn, "inductor")(comm, iota(3, 3)), iota(3, 3) + 1
        assert_close(got, (x * 2, x + 1, x * 3, x.T, x * 5))

    simulate(1, body)


IMPORTS = {
    "treecomm first": "import sys, treecomm; assert 'torch' not in sys.modules; import torch",
    "compiler first": "import torch._dynamo, treecomm",
}


@pytest.mark.parametrize("imports", IMPORTS.values(), ids=IMPORTS)
def test_either_order_of_imports(imports):
    program = """
graph = torch.compile(lambda comm, x: comm.all_reduce(x), backend="eager", fullgraph=True)
print(treecomm.simulate(2, lambda comm: graph(comm, torch.ones(1)).item(), seed=0))
"""
    assert processes.run_all([([sys.executable, "-c", imports + program], {})]) == "[2.0, 2.0]\n"
