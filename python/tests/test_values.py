"""What goes into a tree, and what it arrives as."""

import collections
import dataclasses
import enum
import gc
import math
import threading
import types
import weakref
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch
import treecomm
from checks import assert_same, iota, line, on, refused
from treecomm import Replicate, Spec

DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


def arrives(tree):
    """What rank 1 gets of rank 0's tree."""
    return treecomm.simulate(2, lambda comm: comm.broadcast(tree))[1]


def samples(name):
    """Random bits of a dtype, NaNs too, as a tensor and as an array."""
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    top = 2 if name == "bool" else 256
    raw = np.random.default_rng(0).integers(top, size=(4, 6 * dtype.itemsize), dtype=np.uint8)
    return torch.from_numpy(raw).view(getattr(torch, name)), raw.view(dtype)


def check_every_dtype():
    for name in DTYPES:
        for x in samples(name):
            tree = [x, x.T, x[1:, ::2], x[0, 0, ...], x[:0]]
            assert_same(arrives(tree), tree)


def test_every_dtype_in_both_libraries():
    check_every_dtype()


def test_both_libraries_name_the_same_dtypes():
    for name in DTYPES:
        tensor, array = samples(name)
        out = np.zeros_like(array)
        treecomm.simulate(2, lambda c, x=tensor, y=out: c.broadcast(x, out=y if c.rank else None))
        assert_same(out, array)


def test_unusual_views():
    z = torch.complex(iota(2, 3), iota(2, 3) + 1)
    records = np.array([(1, 2.5), (3, 4.5)], dtype="i1,f8")
    unaligned = np.frombuffer(bytes(range(17)), np.int64, offset=1)
    assert z.conj().imag.is_neg() and not unaligned.flags.aligned
    for view, want in [
        (z.conj(), z.conj().resolve_conj()),
        (z.conj().imag, -z.imag),
        (iota(3).expand(2, 3), iota(3).repeat(2, 1)),
        (np.arange(4)[::-1], np.array([3, 2, 1, 0])),
        (np.arange(3, dtype=">i4"), np.arange(3, dtype="<i4")),
        (np.arange(3, dtype=np.longlong), np.arange(3)),
        (records["f1"], np.array([2.5, 4.5])),
        (unaligned, unaligned.copy()),
        (np.ones([1] * 64), np.ones([1] * 64)),
    ]:
        for got in treecomm.simulate(2, lambda comm, view=view: comm.broadcast(view)):
            assert_same(got, want)


@on(1)
def test_results_share_the_memory_of_contiguous_inputs(comm):
    tensor, array = iota(4, 2), np.arange(4)
    assert comm.broadcast(tensor) is tensor and comm.broadcast(array) is array
    copies = comm.broadcast([tensor, array], copy=True)
    assert copies[0].data_ptr() != tensor.data_ptr() and not np.shares_memory(copies[1], array)


@on(2)
def test_a_part_of_an_input_is_a_view_of_it(comm):
    tensor, array = iota(6, 2)[2:], np.arange(4)
    array.flags.writeable = False
    (rows, part), _ = comm.dispatch([tensor, array])
    assert rows.data_ptr() == tensor[2 * comm.rank].data_ptr()
    assert np.shares_memory(part, array) and not part.flags.writeable
    del tensor, array
    assert_same([rows, part], [iota(6, 2).split(2)[1 + comm.rank], np.arange(2) + 2 * comm.rank])


def test_results_are_ordinary_and_outlive_everything():
    tensor, array = arrives([iota(3), np.arange(3)])
    gc.collect()
    arrives([iota(3) + 9, np.arange(3) + 9])
    tensor += 1
    array += 1
    assert tensor.tolist() == array.tolist() == [1, 2, 3]


@on(2)
def test_a_call_keeps_no_input_alive(comm):
    tree = [iota(3), np.arange(3)]
    inputs = [weakref.ref(leaf) for leaf in tree]
    results = comm.all_reduce(tree), comm.all_gather(tree, copy=True)
    del tree
    assert [ref() for ref in inputs] == [None, None] and results


@on(2)
def test_results_are_detached(comm):
    weight = torch.nn.Parameter(iota(2))
    results = [comm.broadcast(weight), comm.all_reduce(weight * 1), *comm.all_gather(weight)]
    with torch.no_grad():
        results.append(comm.dispatch(weight)[0])
    assert not any(x.requires_grad for x in results) and weight.requires_grad
    with refused(comm, "requires grad", "out"):
        comm.all_gather_concat(weight, out=iota(4))


def test_plain_values():
    tree = [None, True, 0, -(2**63), 2**63 - 1, 1.5, math.inf, "", "é\0\udc80", b"\0\xff", b""]
    assert_same(arrives({"é\udc80": tree, -1: ()}), {"é\udc80": tree, -1: ()})


def test_numpy_scalars_arrive_as_such_and_f64_meets_floats():
    tree = [np.float32(1.5), np.float64(2), np.int8(3), np.bool_(True), np.array(4)]
    assert_same(arrives(tree), tree)
    got = treecomm.simulate(2, lambda comm: comm.all_reduce([1.0, np.float64(2)][comm.rank]))
    assert_same(got, [3.0, np.float64(3)])


@on(2)
def test_other_numpy_scalars_take_part_as_0d_arrays(comm):
    got = comm.all_gather_concat([np.float32(1), np.int64(2), np.float64(3)])
    assert_same(got, [np.float32([1, 1]), np.int64([2, 2]), [3.0, 3.0]])
    assert comm.all_reduce([np.array(1), np.int64(2)][comm.rank]) == 3


@on(2)
def test_the_spec_chooses_the_kind_for_a_rank_that_passes_none(comm):
    array = iota(4).numpy()
    src, dst = treecomm.Layout(treecomm.Mesh([0]), [Replicate()]), line(comm, Replicate())
    for spec, want in [
        (None, array),
        (array, array),
        (Spec(np.float32, [4]), array),
        (iota(4), iota(4)),
        (Spec(torch.float32, [4]), iota(4)),
        (Spec("f32", [4]), iota(4)),
    ]:
        got = comm.reshard(None if comm.rank else array, src, dst, global_shapes=spec)
        assert_same(got, want if comm.rank else array)


def test_only_a_clone_of_a_result_can_be_resized():
    result = arrives(iota(3))
    assert result.clone().resize_(9)[:3].tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="not resizable"):
        result.untyped_storage().resize_(0)


@pytest.mark.parametrize("which", ["input", "out"])
@pytest.mark.parametrize(
    "change",
    [lambda x: x.resize_(1 << 20), lambda x: x.untyped_storage().resize_(0)],
    ids=["grown", "freed"],
)
def test_a_prepared_operation_refuses_storage_that_has_moved(change, which):
    both_prepared = threading.Barrier(2)

    def body(comm):
        tensors = {"input": torch.ones(2), "out": torch.zeros(2)}
        prepared = comm.prepare_all_reduce(tensors["input"], out=tensors["out"])
        both_prepared.wait()
        if comm.rank == 1:
            change(tensors[which])
        with pytest.raises(treecomm.Error, match="resized" if comm.rank else None) as raised:
            prepared.run()
        return raised.value.code, comm.closed

    assert treecomm.simulate(2, body) == [("ABORTED", True), ("INVALID_ARGUMENT", True)]


def test_each_rank_gets_its_own_kind_from_a_reduction():
    def body(comm):
        return [comm.all_reduce([iota(2), iota(2).numpy()][comm.rank ^ turn]) for turn in (0, 1)]

    want = [iota(2) * 2, iota(2).numpy() * 2]
    assert_same(treecomm.simulate(2, body), [want, want[::-1]])


def test_other_containers_arrive_as_built_in_ones():
    class Row(NamedTuple):
        a: int

    @dataclasses.dataclass
    class Config:
        b: int

    ordered = collections.OrderedDict(x=1, y=2)
    ordered.move_to_end("x")
    tree = [ordered, collections.Counter("a"), types.MappingProxyType({1: 2}), Row(1), Config(2)]
    assert_same(arrives(tree), [{"y": 2, "x": 1}, {"a": 1}, {1: 2}, (1,), {"b": 2}])


def test_registered_types_are_kept():
    @treecomm.register
    class Row(NamedTuple):
        a: int
        b: list

    @treecomm.register
    @dataclasses.dataclass(frozen=True, slots=True)
    class Batch:
        row: Row
        scale: int = dataclasses.field(default=1, init=False)

        def __post_init__(self):
            object.__setattr__(self, "scale", self.scale * 10)

    got = arrives({"batch": Batch(Row(1, [2]))})["batch"]
    assert got == Batch(Row(1, [2])) and type(got.row) is Row and got.scale == 10
    with pytest.raises(TypeError, match="travels as it is"):
        treecomm.register(dict)


def test_subclasses_of_arrays_arrive_as_plain_ones(tmp_path):
    class Image(torch.Tensor):
        pass

    mapped = np.memmap(tmp_path / "file", np.int8, "w+", shape=2)
    assert_same(arrives([iota(2).as_subclass(Image), mapped]), [iota(2), np.int8([0, 0])])


class Unpicklable:
    def __reduce_ex__(self, protocol):
        raise AssertionError("it was pickled")


@on(2)
def test_other_objects_pass_through_but_cannot_travel(comm):
    for value, name in [
        (Unpicklable(), "test_values.Unpicklable"),
        ({Unpicklable()}, "set"),
        (np.dtype([("a", "i4")]), "VoidDType"),
        (enum.IntEnum("Kind", "A").A, "Kind"),
        (np.zeros(1, [("a", "i4")]), "numpy.ndarray of ["),
    ]:
        assert comm.dispatch({"x": iota(2), "other": [value]})[0]["other"][0] is value
        with refused(comm, "rank 1", '["other"][0]', name):
            comm.all_gather({"other": [value]} if comm.rank else None)


@on(2)
def test_what_cannot_be_a_tree_fails_on_every_rank(comm):
    class Broken(collections.UserDict):
        def __getitem__(self, key):
            raise OSError("unreadable")

    for value, words in [
        ({(1, print): 0}, "a key must be a plain value, not (1, <built-in function print>)"),
        (Broken(a=1), "OSError: unreadable"),
        (iota(2).to_sparse(), "only dense tensors"),
        (torch.empty(2, dtype=torch.bits8), "no dtype like torch.bits8"),
        (torch.empty(2, device="meta"), "has no elements"),
        (np.ma.masked_array([1]), "mask"),
    ]:
        with refused(comm, "rank 1", '["a"][1]', words):
            comm.all_gather({"a": [0, value]} if comm.rank else None)


@on(2)
def test_a_tree_that_contains_itself(comm):
    looped = []
    looped += [looped, looped]
    with refused(comm, "depth", code="RESOURCE_EXHAUSTED"):
        comm.broadcast(looped)


@on(2)
def test_what_cannot_be_written_is_no_out(comm):
    read_only = np.zeros(2, np.float32)
    read_only.flags.writeable = False
    negated = torch.zeros(2, dtype=torch.complex64).conj().imag
    for out, words in (
        (read_only, "read-only"),
        (negated, "negated"),
        (np.zeros(2, ">f4"), "swapped"),
    ):
        with refused(comm, "rank 1", words):
            comm.broadcast(iota(2), out=out if comm.rank else None)
    with refused(comm, "negated"):
        comm.prepare_all_reduce(negated)


@on(1)
def test_similar_trees_do_not_share_a_structure(comm):
    x = iota(1)
    trees = [
        {"ab": x},
        {"a": x},
        {1: x},
        {"1": x},
        [x],
        (x,),
        [x.numpy()],
        [x.int()],
        [[x]],
        [[], x],
    ]
    for tree in trees + [{str(i): i} for i in range(600)] + trees:
        assert_same(comm.broadcast(tree), tree)
