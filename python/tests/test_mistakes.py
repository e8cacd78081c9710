"""What users pass in practice: loose numbers, tied weights, kept leaves, and input past limits."""

import importlib
import itertools
import json
import os
import resource
import subprocess
import sys

import ml_dtypes
import numpy as np
import processes
import pytest
import torch
import treecomm
from checks import assert_same, iota, line, mismatch, on, refused
from safetensors.torch import save_file

EXHAUSTED = "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize(
    ("first", "second", "total"),
    [
        (0, 2.5, 2.5),
        (np.int64(2), 0, 2),
        (np.int64(2), 0.5, 2.5),
        (np.int32(2), np.float32(0.5), 2.5),
        (True, 2, 3),
        (0.0, torch.tensor(1.5), torch.tensor(1.5)),
        (1, torch.tensor(1.5).bfloat16(), torch.tensor(2.5).bfloat16()),
        (0.0, torch.tensor(3), torch.tensor(3)),
        (np.float32(1), torch.tensor(2.0).double(), torch.tensor(3.0).double()),
        (1, np.array(2.0), np.array(3.0)),
    ],
)
@pytest.mark.parametrize("missing", ["error", "skip"])
def test_numbers_of_differing_types_add_up(first, second, total, missing):
    def body(comm):
        mine = {"x": [first, second][comm.rank], "kept": np.float32(1), "large": iota(50_000)}
        want = {"x": total, "kept": np.float32(2), "large": iota(50_000) * 2}
        assert_same(comm.all_reduce(mine, missing=missing), want)
        assert comm.history().count("AllReduce") == 1

    treecomm.simulate(2, body)


@on(3)
def test_numbers_that_cannot_meet(comm):
    def total(*values):
        return comm.all_reduce({"n": comm.rank * 1.0 or 0, "x": values[comm.rank]})

    for values in itertools.permutations([0, np.float32(1), torch.tensor(2.0)]):
        assert total(*values)["x"] == 3
    with mismatch(comm, '["x"]', "f32[]", "f64[]"):
        total(0.0, torch.tensor(1.0), torch.tensor(1.0).double())
    with mismatch(comm, '["x"]', "f32[2]"):
        total(0.0, iota(2), iota(2))
    with mismatch(comm, '["x"]', "i64[]", "a double"):
        total(torch.tensor(1), "text", 0.5)
    with refused(comm, "rank 0", '["x"]', "i64 cannot hold 2.5"):
        total(2.5, torch.tensor(1), torch.tensor(1))


@on(3)
def test_a_gradient_that_is_none_is_skipped(comm):
    grads = {"w": None if comm.rank == 0 else iota(30_000) * comm.rank, "unused": None}
    got = comm.all_reduce(grads, "mean", missing="skip")
    assert_same(got, {"w": iota(30_000) * 1.5, "unused": None})
    assert comm.all_reduce([None, {"a": 2}, {"a": 3}][comm.rank], missing="skip") == {"a": 5}
    with mismatch(comm, '["w"]', "null"):
        comm.all_reduce(grads, "mean")


@pytest.mark.parametrize("count", [1, 5_000, 100_000])
def test_a_default_op_and_weights_for_subtrees(count):
    def body(comm):
        x = torch.full([count], 4.0 * comm.rank)
        tree = {"loss": x, "by_class": {"a": x, "b": 4 * comm.rank}, "plain": x, "tokens": 5}
        weight = {"loss": [3, 1][comm.rank], "by_class": torch.tensor([1, 3][comm.rank])}
        got = comm.all_reduce(tree, {"tokens": "sum"}, weight, default_op="mean")
        one = torch.ones(count)
        want = {"loss": one, "by_class": {"a": one * 3, "b": 3.0}, "plain": one * 2, "tokens": 10}
        assert_same(got, want)
        mine = [{"a": x}, {"a": x, "b": x}][comm.rank]
        got = comm.all_reduce(mine, "mean", [3, {"a": 1, "b": 9}][comm.rank], "skip")
        assert_same(got, {"a": one, "b": one * 4})
        with refused(comm, '["typo"]', "not in the tree"):
            comm.all_reduce(tree, "mean", {"typo": 1})
        with refused(comm, '["loss"]', "not negative"):
            comm.all_reduce(tree, "mean", {"loss": -1})

    treecomm.simulate(2, body)


@on(2)
def test_dtypes_that_only_move(comm):
    raw = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
    newer = ["float8_e8m0fnu", "float4_e2m1fn_x2"] if torch.__version__ >= (2, 8) else []
    for name in "float8_e4m3fnuz", "float8_e5m2fnuz", *newer:
        x = raw.view(getattr(torch, name))
        got = comm.broadcast(x.t())
        assert got.dtype == x.dtype and torch.equal(got.view(torch.uint8), raw.t())
        part = comm.distribute(x, line(comm, treecomm.Shard(1)))
        assert torch.equal(part.view(torch.uint8), raw.chunk(2, 1)[comm.rank])
        assert treecomm.explain(x, "2:S0", "2:R") == treecomm.explain(
            f"{name}[16,16]", "2:S0", "2:R"
        )
        with refused(comm, '["w"]', "has no sum"):
            comm.all_reduce({"w": x})
        with refused(comm, "Partial"):
            comm.distribute(x, line(comm, treecomm.Partial()))
    array = raw.numpy().view(ml_dtypes.float8_e8m0fnu)
    assert_same(comm.broadcast(array), array)


@pytest.mark.parametrize("rows", [2, 20_000])
def test_a_tied_embedding_and_head(rows):
    def state(value, tied):
        embedding = torch.full([rows, 4], float(value))
        return {
            "embed": embedding,
            "bias": iota(1),
            "head": embedding.detach() if tied else embedding + 0,
        }

    def body(comm):
        mine = state(comm.rank + 1, tied=comm.rank != 2)
        before = comm.stats()
        got = comm.broadcast(mine, out=mine if comm.rank != 3 else None)
        assert_same(got, state(1, False))
        if comm.rank and rows > 2:
            assert (comm.stats() - before).bytes_received == rows * 16 + 4
        mine = state(comm.rank + 1, tied=comm.rank == 1)
        with mismatch(comm, "out of rank 1", '["embed"] and ["head"]'):
            comm.broadcast(mine, out=mine)
        assert_same(mine, state(comm.rank + 1, False))

    treecomm.simulate(4, body)


def resident_mib():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_kept_id_does_not_hold_its_batch():
    def body(comm):
        batch = {"id": torch.tensor(7), "pixels": torch.ones(8 << 20)}
        comm.broadcast(batch)
        comm.barrier()
        before = resident_mib()
        kept = [comm.broadcast(batch)["id"] for _ in range(20)]
        assert kept == [7] * 20 and resident_mib() - before < 64

    treecomm.simulate(2, body)


@on(2)
def test_a_storage_that_was_shrunk(comm):
    for view in lambda x: x, lambda x: x[6:], lambda x: x.view(2, 4).t():
        x = view(iota(8))
        x.untyped_storage().resize_(28 if comm.rank else 32)
        with refused(comm, "rank 1", '["x"]', "shrunk to 28"):
            comm.all_gather({"x": x})
    x = iota(8)[:7]
    x.untyped_storage().resize_(28)
    assert_same(comm.broadcast(x), iota(7))


@on(2)
def test_tensors_past_a_limit(comm):
    with refused(comm, "64 dims", code=EXHAUSTED):
        comm.broadcast(torch.ones([1] * 65))
    with refused(comm, "past the limit", code=EXHAUSTED):
        comm.broadcast(torch.ones(1).expand(2**45))


@on(2)
def test_options_that_repeat_or_contain_themselves(comm):
    def doubled(value):
        for _ in range(60):
            value = [value, value]
        return value

    whole = line(comm, treecomm.Replicate())
    for call in [
        lambda: comm.all_reduce(1, doubled("sum")),
        lambda: comm.all_reduce(1, "mean", doubled(1)),
        lambda: comm.all_gather_concat(iota(1), pad=doubled(0)),
        lambda: comm.reshard(iota(1).requires_grad_(), whole, doubled(whole)),
        lambda: treecomm.explain(doubled(iota(1)), whole, whole),
    ]:
        with refused(comm, "past the limit", code=EXHAUSTED):
            call()
    cycle = []
    cycle += [cycle, cycle]
    for ranks in cycle, doubled(0), range(10**12):
        with refused(comm, "past the limit", code=EXHAUSTED):
            treecomm.Mesh(ranks)


def short_of_memory(comm):
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    for room, words in (2 << 30, "past the limit"), (100 << 20, "out of memory"):
        resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))
        with refused(comm, "rank 0", words, code=EXHAUSTED):
            comm.broadcast(["x" * 2**20] * 100_000)
        assert comm.broadcast("next" if comm.rank == 0 else None) == "next"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_root_that_is_short_of_memory():
    assert processes.run("shm", 2, short_of_memory) == [None, None]


def unchecked_sizes_differ(comm):
    x = torch.ones([100_000, 10][comm.rank])
    with pytest.raises(treecomm.Error) as raised:
        comm.broadcast(x, out=x, check=False, timeout=1)
    return raised.value.code


def test_unchecked_sizes_that_differ_on_gloo():
    assert set(processes.run("gloo", 2, unchecked_sizes_differ)) <= {"DEADLINE_EXCEEDED", "ABORTED"}


def forks(comm):
    if (child := os.fork()) == 0:
        with pytest.raises(treecomm.Error, match="forked"):
            comm.barrier()
        if comm.backend == "gloo":
            with pytest.raises(treecomm.Error, match="forked"):
                treecomm.from_torch()
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    return comm.all_reduce(1)


@pytest.mark.parametrize("backend", ["shm", "mpi"])
def test_a_forked_child_that_calls_and_exits(backend):
    assert processes.run(backend, 2, forks) == [2, 2]


def write_checkpoint(folder):
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    for name, file in shards.items():
        save_file({name: iota(8, 8)}, folder / file)
    save_file({"a": iota(8, 8), "b": iota(8, 8)}, folder / "consolidated.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def test_explain_takes_what_the_tool_takes(tmp_path):
    write_checkpoint(tmp_path)
    size = torch.Size([8, 8])
    for tensors in [
        tmp_path,
        str(tmp_path / "model.safetensors.index.json"),
        tmp_path / "consolidated.safetensors",
        sorted(tmp_path.glob("model-*")),
        "2*f32[8,8]",
        ["8x8", repr(size)],
        {"a": size, "b": [size]},
        torch.Size([16, 8]),
    ]:
        plan = treecomm.explain(tensors, "2:S0", "2:R", staging_bytes="1MiB", gpus_per_node=1)
        assert plan.traffic == [[0, 256], [256, 0]], tensors
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "empty").mkdir()
    for tensors, words in [
        ("missing.safetensors", "No such file"),
        (tmp_path / "config.json", "no .weight_map"),
        (tmp_path / "empty", "no .safetensors file"),
        ((8, 8), "no tensor"),
    ]:
        with pytest.raises(treecomm.Error, match=words):
            treecomm.explain(tensors, "2:S0", "2:R")


def test_the_tool_from_python(tmp_path):
    write_checkpoint(tmp_path)
    command = [sys.executable, "-m", "treecomm.explain", str(tmp_path), "2:S0"]
    report = processes.run_all([([*command, "2:R"], {})])
    assert report == treecomm.explain(tmp_path, "2:S0", "2:R").report
    failed = subprocess.run(command, env=processes.ENVIRONMENT, capture_output=True, text=True)
    assert failed.returncode == 1 and failed.stderr.startswith("explain: expected tensors")
    assert importlib.import_module("treecomm.explain") is treecomm.explain
    assert callable(treecomm.explain)
