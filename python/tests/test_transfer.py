"""`Communicator.transfer` as its users see it. test_dtensor.py has the DTensors."""

import itertools
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import treecomm
from checks import assert_same, iota, line, mismatch, on, refused
from processes import fork, free_address, job, run_all, serve_store, wait_for_all
from test_training import run_snippets
from treecomm import Part, Parts

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/send_weights.py"


def only(comm, rank, tree):
    return tree if comm.rank == rank else None


def rows(whole, start, stop):
    return Part(whole[start:stop], (start,) + (0,) * (whole.ndim - 1), whole.shape)


@on(5)
def test_three_trainers_fill_two_servers_with_fused_weights(comm):
    q, k, norm = iota(8, 3) / 7, -iota(4, 3) / 7, iota(3) / 7
    if comm.rank < 3:
        r = comm.rank
        have = {"q": rows(q, 3 * r, 3 * r + 3), "k": Part(k[:, r : r + 1], (0, r), k.shape)}
        assert comm.transfer(have=have | {"norm": norm}, cast=True) is None
        return
    r = comm.rank - 3
    engine = {"qk": torch.zeros(6, 3).bfloat16(), "norm": torch.zeros(3).bfloat16()}
    want = {
        "q": Part(engine["qk"][:4], offset=(4 * r, 0), shape=(8, 3)),
        "k": Part(engine["qk"][4:], offset=(2 * r, 0), shape=(4, 3)),
        "norm": engine["norm"],
    }
    comm.transfer(want=want, cast=True, fills=engine)
    fused = torch.cat([q.chunk(2)[r], k.chunk(2)[r]])
    assert_same(engine, {"qk": fused.bfloat16(), "norm": norm.bfloat16()})


@on(3)
def test_views_transpose_stack_and_pad(comm):
    have = {"experts": [iota(2, 3), 10 + iota(2, 3)], "w": iota(4, 6)[:, ::2], "step": iota()}
    stacked, padded = torch.zeros(2, 3, 2), torch.nn.Parameter(torch.full([6, 3], -1.0))
    want = {"step": torch.ones(()), "experts": [x.T for x in stacked], "w": padded[:4], "no": None}
    comm.transfer(only(comm, 0, have), only(comm, 1, want))  # Rank 2 does neither.
    if comm.rank == 1:
        assert_same(stacked, torch.stack(have["experts"]).mT)
        assert_same(padded.detach(), torch.cat([have["w"], torch.full([2, 3], -1.0)]))
        assert want["step"] == 0


@on(2)
def test_nothing_and_empty_tensors(comm):
    comm.transfer()
    comm.transfer({}, {"none": None, "no parts": Parts([])})
    comm.transfer({"e": torch.zeros(0, 3)}, {"e": torch.zeros(0, 3)})
    got = torch.zeros(2)
    comm.transfer(rows(iota(2), 2 * comm.rank, 2), got)
    assert_same(got, iota(2))


@on(2)
def test_parts_of_one_name_and_of_two_dtypes(comm):
    whole = iota(8)
    mine = [rows(whole, 0, 2), rows(whole.half(), 6, 8)] if comm.rank else [rows(whole, 2, 6)]
    first, second = torch.zeros(8), torch.zeros(3).double()
    comm.transfer(Parts(mine), Parts([first, Part(second, [4], [8])]), cast=True)
    assert_same([first, second], [whole, whole[4:7].double()])


@on(2)
def test_a_tied_weight_is_written_once(comm):
    table = iota(5, 4)
    for names in ["embed"], ["head"], ["embed", "head"]:
        tied, before = torch.zeros(5, 4), comm.stats()
        want = {"embed": tied, "head": tied.detach()}
        comm.transfer(only(comm, 0, dict.fromkeys(names, table)), only(comm, 1, want))
        if comm.rank == 1:
            assert_same(tied, table)
            assert (comm.stats() - before).bytes_received == table.nbytes


@on(4)
def test_a_rank_receives_what_it_lacks_and_replicas_share_the_sending(comm):
    whole, got = iota(64, 256), torch.zeros(64, 256).bfloat16()
    have = whole if comm.rank < 2 else rows(whole, 0, 16) if comm.rank == 2 else None
    before = comm.stats()
    comm.transfer(have, got, cast=True)
    moved = comm.stats() - before
    assert_same(got, whole.bfloat16())
    assert moved.bytes_received == [0, 0, 48, 64][comm.rank] * 256 * 2
    assert comm.rank > 1 or moved.bytes_sent > 0


@on(2)
def test_a_cast_to_a_wider_dtype_sends_the_narrow_one(comm):
    got, before = torch.zeros(100).double(), comm.stats()
    comm.transfer(only(comm, 0, iota(100).half()), only(comm, 1, got), cast=True)
    if comm.rank == 1:
        assert_same(got, iota(100).double())
        assert (comm.stats() - before).bytes_received == 200


FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FLOATS += [torch.float8_e4m3fn, torch.float8_e5m2]
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def values_of(dtype):
    """Every bit pattern, or else random ones and those around each narrow value and each tie."""
    integer, bits = INTEGERS[dtype.itemsize], 8 * dtype.itemsize
    if bits <= 16:
        return torch.arange(1 << bits).to(integer).view(dtype)
    edges = []
    for narrow in FLOATS[2:]:
        exact = values_of(narrow).double()
        finite = exact[exact.isfinite()].unique()
        beyond = 2 * finite[-1:] - finite[-2:-1]
        finite = torch.cat([-beyond, finite, beyond])
        edges += [exact, finite, (finite[1:] + finite[:-1]) / 2]
    near = torch.cat(edges).to(dtype).view(integer)
    generator = torch.Generator().manual_seed(0)
    random = torch.randint(256, [1 << 18], generator=generator, dtype=torch.uint8).view(integer)
    return torch.cat([near - 1, near, near + 1, random]).view(dtype)


@pytest.mark.parametrize("source", FLOATS, ids=str)
def test_casts_have_the_bits_of_pytorch(source):
    values = values_of(source)
    have = {str(dtype): values for dtype in FLOATS}

    def cast(comm):
        """Rank 0 casts for itself, and rank 1 receives into every other element."""
        step = comm.rank + 1
        want = {str(d): torch.zeros(step * len(values), dtype=d)[::step] for d in FLOATS}
        comm.transfer(only(comm, 0, have), want, cast=True)
        return want

    for want, dtype in itertools.product(treecomm.simulate(2, cast), FLOATS):
        got, expected, integer = want[str(dtype)], values.to(dtype), INTEGERS[dtype.itemsize]
        if dtype == torch.float8_e4m3fn and torch.__version__ < (2, 13):  # It overflows to NaN.
            expected = values.float().clamp(-448, 448).to(dtype)
        if source == torch.float64 and dtype.itemsize < 4 and torch.__version__ >= (2, 14):
            expected = values.float().to(dtype)  # 2.16 rounds once, and 2.13 by way of f32.
        both_nan = got.double().isnan() & expected.double().isnan()
        wrong = (got.view(integer) != expected.view(integer)) & ~both_nan
        assert not wrong.any(), (dtype, [x.double()[wrong][:5] for x in (values, got, expected)])


@on(3)
def test_gaps_are_errors_on_every_rank_before_anything_is_written(comm):
    whole, good, got = iota(6, 2), torch.zeros(2), torch.zeros(6, 2)

    def transfer(have, want, **options):
        have, want = {"good": torch.ones(2)} | have, {"good": good} | want
        comm.transfer(only(comm, 0, have), only(comm, 1, want), **options)

    with mismatch(comm, "layers.0.wieght", "layers.0.weight"):
        transfer({"layers.0.weight": whole}, {"layers.0.wieght": got}, unused="ignore")
    with mismatch(comm, '["w"]', "4:6"):
        transfer({"w": rows(whole, 0, 4)}, {"w": got})
    with mismatch(comm, '["w"]', "f32[6,2]", "f32[2,6]"):
        transfer({"w": whole}, {"w": got.T})
    with mismatch(comm, '["w"]', "f32", "f16", "cast"):
        transfer({"w": whole}, {"w": got.half()})
    with mismatch(comm, '["w"]', "i64", "f32"):
        transfer({"w": whole.long()}, {"w": got}, cast=True)
    with mismatch(comm, '["extra"]', "unused"):
        transfer({"extra": whole}, {})
    with mismatch(comm, '["w"]', "5:6", "unused"):
        transfer({"w": whole}, {"w": rows(got, 0, 5)})
    with refused(comm, '["fused"]', "from [5,0] to [5,1]", "fills"):
        fills = only(comm, 1, {"fused": got})
        transfer({"w": whole}, {"w": rows(got, 0, 5)}, unused="ignore", fills=fills)
    assert not good.any() and not got.any()
    transfer({"w": whole, "extra": whole}, {"w": rows(got, 0, 5)}, unused="ignore")
    if comm.rank == 1:
        assert_same(got, torch.cat([whole[:5], torch.zeros(1, 2)]))


@on(2)
def test_one_ranks_mistake_is_an_error_on_both(comm):
    x, loop = torch.zeros(4), []
    loop.append(loop)
    frozen = np.zeros(4, np.float32)
    frozen.flags.writeable = False
    mistakes = [
        ({"w": 3}, ['["w"]', "got int"]),
        ({"w": [x, "text"]}, ['["w"][1]', "got str"]),
        ({"w": Part([0.0], [0], [4])}, ['["w"]', "got list"]),
        ({"w": Parts([x, 1.5])}, ['["w"]', "got float"]),
        ({"w": np.array(["a"])}, ['["w"]']),
        ({"w": Part(x, [1], [4])}, ['["w"]']),
        ({"w": Part(x, [-1], [4])}, ['["w"]']),
        ({"w": Part(x, [0, 0], [4])}, ['["w"]']),
        ({"w": Part(x, [0], [4, 1])}, ['["w"]']),
        ({"w": x.to("meta")}, ['["w"]', "meta device"]),
        ({"w": Part(x, [1 << 70], [4])}, ['["w"]', "too large"]),
        ({"w": x.cfloat().conj()}, ['["w"]: a conjugated']),
        ({"w": torch.zeros(1).expand(4)}, ['["w"]']),
        ({"w": frozen}, ['["w"]']),
        ({"w": Parts([Part(x[:3], [0], [4]), Part(x[1:], [0], [4])])}, ['["w"]']),
        (loop, ["depth"]),
    ]
    for want, words in mistakes:
        with refused(comm, *words):
            comm.transfer({"w": iota(4)}, only(comm, 1, want), unused="ignore")
    with refused(comm, "unused", "warn"):
        comm.transfer(unused="warn" if comm.rank else "error")
    with mismatch(comm, "cast"):
        comm.transfer(cast=comm.rank == 0)
    with mismatch(comm, "unused"):
        comm.transfer(unused="ignore" if comm.rank else "error")


def test_a_bad_part_raises_where_it_is_made():
    with pytest.raises(TypeError):
        Part(iota(2), [0.5], [4])
    with pytest.raises(TypeError, match="a list of tensors"):
        Parts(iota(2, 2))
    parts = Parts([Part(np.zeros(1), [2], torch.Size([4]))])
    assert repr(parts) == "Parts([Part(array([0.]), offset=(2,), shape=(4,))])"


@on(2)
def test_asynchronous_and_prepared(comm):
    mine, got = torch.full([2], comm.rank + 1.0), torch.zeros(4).half()
    have = {"w": Part(mine, [2 * comm.rank], [4])}
    assert comm.transfer(have, {"w": got}, cast=True, async_op=True).wait() is None
    assert got.tolist() == [1, 1, 2, 2]
    prepared = comm.prepare_transfer(have, {"w": got}, cast=True)
    mine *= 3
    assert got.tolist() == [1, 1, 2, 2]
    before = comm.stats()
    assert prepared.run() is None
    assert got.tolist() == [3, 3, 6, 6] and (comm.stats() - before).control_bytes == 0
    mine += 1
    assert prepared.run(async_op=True).wait() is None
    assert got.tolist() == [4, 4, 7, 7]
    with mismatch(comm, '["v"]'):
        comm.transfer(have, {"v": got}, unused="ignore", async_op=True).wait()
    with mismatch(comm, '["v"]'):
        comm.prepare_transfer(have, {"v": got}, unused="ignore")


@on(1)
def test_a_prepared_transfer_notices_moved_storage(comm):
    got = torch.zeros(4)
    prepared = comm.prepare_transfer(iota(4), Part(got, [0], [4]))
    got.data = torch.zeros(4)
    with pytest.raises(treecomm.Error, match="prepare again"):
        prepared.run()


@on(1)
def test_a_prepared_transfer_notices_that_the_base_of_a_view_has_moved(comm):
    fused = torch.nn.Parameter(torch.zeros(8))
    prepared = comm.prepare_transfer(iota(4), Parts([Part(fused[4:], [0], [4])]))
    prepared.run()
    assert_same(fused.detach()[4:], iota(4))
    fused.data = torch.zeros(8)
    with pytest.raises(treecomm.Error, match="prepare again"):
        prepared.run()


def transfer_in_rounds(comm, form, progress):
    got = torch.zeros(1 << 16).half()
    have, want = only(comm, 0, iota(1 << 16) / 64), only(comm, 1, got)
    if form == "prepared":
        comm.prepare_transfer(have, want, cast=True, progress=progress).run()
    elif work := comm.transfer(have, want, cast=True, progress=progress, async_op=form == "async"):
        work.wait()
    return got


@pytest.mark.parametrize("form", ["blocking", "async", "prepared"])
def test_progress_counts_this_ranks_bytes(form):
    def run(comm):
        calls = []
        return transfer_in_rounds(comm, form, lambda *call: calls.append(call)), calls

    results = treecomm.simulate(2, run, staging_bytes=1 << 14)
    assert_same(results[1][0], (iota(1 << 16) / 64).half())
    for _, calls in results:
        done, totals = zip(*calls, strict=True)
        assert set(totals) == {1 << 17} and (done[0], done[-1]) == (0, 1 << 17)
        assert list(done) == sorted(done) and len(set(done)) > 4


def test_an_exception_from_progress_closes_the_communicator():
    def run(comm):
        def progress(done, total):
            if comm.rank == 1 and done:
                raise ZeroDivisionError("in the bar")

        with pytest.raises((treecomm.Error, ZeroDivisionError), match="in the bar"):
            transfer_in_rounds(comm, "blocking", progress)
        assert comm.closed

    treecomm.simulate(2, run, staging_bytes=1 << 14)


def test_numpy_needs_no_pytorch():
    script = """
import sys, numpy as np, treecomm
whole = np.arange(12.0).reshape(4, 3) / 7

def run(comm):
    got = np.zeros((3, 4), np.float32)
    mine = treecomm.Part(whole[2 * comm.rank :][:2], (2 * comm.rank, 0), whole.shape)
    comm.transfer({"w": mine}, {"w": got.T}, cast=True, fills=got)
    assert (got.T == whole.astype(np.float32)).all()

treecomm.simulate(2, run)
assert "torch" not in sys.modules
"""
    run_all([([sys.executable, "-c", script], {})])


@on(2)
def test_numpy_and_pytorch_meet(comm):
    got = torch.zeros(3) if comm.rank else np.zeros(3, np.float32)
    have = np.arange(2, dtype=np.float32) if comm.rank == 0 else torch.tensor([2.0])
    comm.transfer(Part(have, [2 * comm.rank], [3]), got)
    assert got.tolist() == [0, 1, 2]


@on(2)
def test_reshard_takes_layout_text(comm):
    tree = {"w": iota(4, 2).chunk(2)[comm.rank], "b": iota(4).chunk(2)[comm.rank]}
    assert_same(comm.reshard(tree, "2:S0", "2:R"), {"w": iota(4, 2), "b": iota(4)})
    moved = comm.reshard(tree, line(comm, treecomm.Shard(0)), "2:R if ndim<2; 2:S1")
    assert_same(moved, {"w": iota(4, 2).chunk(2, 1)[comm.rank], "b": iota(4)})
    with refused(comm, "2:X"):
        comm.reshard(tree, "2:S0", "2:X" if comm.rank else "2:R")


def tiny_llama(**changes):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 150}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads, **changes))


def fork_example(commands):
    """Runs its ranks, which would each take seconds to import transformers."""
    example = runpy.run_path(str(EXAMPLE))

    def run_rank(command, variables):
        sys.argv = command[1:]
        os.environ.update(variables)
        example["main"]()

    wait_for_all([fork(run_rank, *pair) for pair in commands])


@pytest.mark.skipif(torch.__version__ < "2.7", reason="PyTorch 2.6 has no FSDP2 on CPUs")
def test_the_example_of_two_jobs(tmp_path):
    tiny_llama(tie_word_embeddings=True).save_pretrained(tmp_path)
    options = ["--model", tmp_path, "--address", free_address(), "--servers", 2]
    stores = {name: serve_store() for name in ("serve", "train")}
    jobs = [job(store, "shm", 2, [EXAMPLE, name, *options]) for name, store in stores.items()]
    script = f"import test_transfer; test_transfer.fork_example({jobs[0] + jobs[1]!r})"
    output = run_all([([sys.executable, "-c", script], {})])
    assert "All 21 weights are bit-exact" in output and "weights: 100%" in output


def test_the_examples_engine_with_repeated_kv_heads_and_ranks_of_padding_alone():
    model, example = tiny_llama(), runpy.run_path(str(EXAMPLE))
    ids = torch.arange(0, 150, 10)[None]

    def serve(comm):
        engine = example["Engine"](model.config, comm.rank, comm.size)
        want, fills = example["wanted"](engine.weights, model.config, comm.rank, comm.size)
        comm.transfer(only(comm, 0, model.state_dict()), want, cast=True, fills=fills)
        return engine.logits(ids, comm)

    logits, exact = treecomm.simulate(4, serve)[0], model(ids).logits
    assert (logits - exact).norm() < 2 * (model.bfloat16()(ids).logits - exact).norm()


def test_the_manual_runs_and_quotes_the_example():
    run_snippets("docs/weights.md")
    (quoted,) = re.findall(r"(?s)```py\n(def wanted.*?)```", (ROOT / "docs/weights.md").read_text())
    assert quoted in EXAMPLE.read_text()
