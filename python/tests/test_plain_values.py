"""Values that travel as JSON, and what of treecomm's can be copied or pickled."""

import copy
import datetime as dt
import decimal
import enum
import fractions
import json
import math
import pathlib
import pickle
import random
import sys
import uuid

import numpy as np
import pytest
import torch
import treecomm
from checks import assert_same, iota, line, on, refused
from treecomm import Layout, Mesh, Partial, Replicate, SequenceSplit, Shard, _values


@treecomm.register
class Stage(enum.Enum):
    TRAIN = "train"
    SIZE = (1, 2.5)


@treecomm.register
class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


VALUES = [
    *(2**63 + 5, -(2**63) - 1, 1 - 2j, complex(math.inf, -0.0), bytearray(b"\0\xff"), ...),
    *(set(), {1}, frozenset([(1, "é\udc80", None, True, b"a", 0.1)]), range(1, 2**70, 3)),
    *(slice(None, 4), decimal.Decimal("1.10"), fractions.Fraction(-1, 3), uuid.UUID(int=7)),
    *(dt.timedelta(-1, 2, 3), dt.date(2024, 2, 29), dt.time(1, 30, fold=1)),
    dt.datetime(2024, 1, 2, 3, 4, 5, 6, dt.timezone.utc),
    dt.datetime(2024, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=-5), "EST")),
    *(pathlib.Path("a/é b"), pathlib.PurePosixPath("/x"), pathlib.PureWindowsPath("C:/x")),
    *(np.str_("a"), np.bytes_(b"a"), np.dtype(">i4"), np.dtype("M8[ns]"), np.dtype("U3")),
    *(np.str_("a\0"), np.bytes_(b"a\0"), {"\ud83d\ude00"}),
    *(np.datetime64("2024-01-02"), np.timedelta64(3, "ms")),
    *(torch.bfloat16, torch.device("cuda", 1), torch.device("cpu"), torch.strided),
    *(torch.channels_last, Stage.TRAIN, Stage.SIZE, Access.READ | Access.WRITE),
]


def assert_identical(got, want):
    assert_same(got, want)
    assert repr(got) == repr(want)


@on(2)
def test_values_arrive_as_what_they_were(comm):
    mine = VALUES if comm.rank == 0 else None
    assert_identical(comm.broadcast(mine), VALUES)
    assert_identical(comm.all_gather(mine), [VALUES, None])
    assert_identical(comm.all_gather_concat(VALUES), [[value, value] for value in VALUES])
    assert_identical(comm.all_to_all([VALUES, VALUES]), [VALUES, VALUES])
    assert_identical(comm.send_recv(VALUES, 1 - comm.rank, 1 - comm.rank), VALUES)
    assert_identical(comm.distribute(mine, line(comm, Replicate())), VALUES)
    assert_identical(comm.scatter([iota(2), mine])[0][1], VALUES)


@on(2)
def test_a_generator_resumes_on_another_rank(comm):
    generator = np.random.default_rng(comm.rank)
    generator.bit_generator.state = comm.broadcast(generator.bit_generator.state)
    assert generator.random() == np.random.default_rng(0).random()


@on(2)
def test_values_stay_themselves_on_their_rank_and_are_not_reduced(comm):
    passed = comm.dispatch([iota(2), VALUES])[0][1]
    assert all(got is want for got, want in zip(passed, VALUES, strict=True))
    with refused(comm, '["seed"]', "int past 64 bits"):
        comm.all_reduce({"seed": 2**63})


def test_an_enum_that_is_not_registered_here_arrives_as_its_value():
    assert _values.decode(b'["enum","os.system","ls"]') == "ls"


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"7",
        b'["os.system","ls"]',
        b'["torch.dtype","_dynamo"]',
        b'["torch.dtype","load"]',
        b'["numpy.dtype","O"]',
        b'["builtins.bytes",["builtins.int","0xffffffffff"]]',
        b'["fractions.Fraction","1e999999999"]',
        b'["builtins.tuple",' * 100_000,
    ],
    ids=lambda data: data[:30].decode(),
)
def test_what_no_rank_would_send_is_refused(data):
    with pytest.raises(treecomm.Error, match="cannot make"):
        _values.decode(data)


def test_parts_in_the_wrong_places_give_a_value_or_an_error_and_import_nothing():
    nodes = [json.loads(_values.encode(value).decode(errors="surrogatepass")) for value in VALUES]
    parts = nodes + [part for node in nodes for part in node[1:]]
    modules, made, rng = set(sys.modules), 0, random.Random(0)
    for _ in range(5000):
        node = [rng.choice(nodes)[0], *rng.choices(parts, k=rng.randrange(4))]
        try:
            _values.decode(json.dumps(node).encode())
            made += 1
        except treecomm.Error:
            pass
    assert 0 < made < 5000 and set(sys.modules) == modules


def test_meshes_layouts_and_splits_pickle():
    mesh = Mesh([[[5, 1], [2, 3], [4, 0]]], names=("a", "b", "c"))
    for value in [
        Mesh([1]),
        mesh,
        Layout(mesh, [Partial("max"), Shard(0, rule="balanced"), Shard(0)], {0: [2, 1]}),
        SequenceSplit([2, 0, 3], dim=1),
        SequenceSplit.balanced(5, 3),
        SequenceSplit.zigzag(9, 2, dim=-1),
    ]:
        assert pickle.loads(pickle.dumps(value)) == value


@on(2)
def test_a_copy_of_a_module_shares_its_communicator(comm):
    module = torch.nn.Linear(1, 1)
    module.comm = comm
    assert copy.deepcopy(module).comm is comm is copy.copy(comm)
