"""Registered classes, mappings and odd keys, with the real transformers and tensordict."""

import collections
import enum
import fractions
import random
import types
import warnings

import numpy as np
import pytest
import tensordict
import torch
import treecomm
from checks import assert_same, iota, mismatch, on, refused
from transformers import BatchEncoding
from transformers.modeling_outputs import CausalLMOutput
from treecomm import _containers, _keys, _registry, _values


@pytest.fixture(autouse=True)
def forget_registrations():
    tables = _registry.names, _registry.classes, _containers._codec_of_name
    before = [dict(table) for table in tables]
    yield
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)


def received(tree):
    return treecomm.simulate(2, lambda comm: comm.broadcast(tree if comm.rank == 0 else None))[1]


class Split(enum.Enum):
    TRAIN = "train"


def test_odd_keys_arrive_as_they_were():
    treecomm.register(Split)
    keys = [(1, 2), 0.5, True, None, np.int64(3), b"k", 2**70, np.str_("s"), (0.0, ("a", False))]
    keys += [frozenset([3]), Split.TRAIN, torch.float16, fractions.Fraction(1, 3), "plain", 7]
    sent = {key: {key: iota(2)} for key in keys}
    got = received(sent)
    assert_same(got, sent)
    assert list(map(repr, got)) == list(map(repr, keys))


@on(2)
def test_keys_match_by_equality(comm):
    pairs = [(True, 1), (np.int64(3), 3.0), ((1, 2), (1.0, np.int8(2))), (np.float32(0.5), 0.5)]
    pairs += [(np.str_("a"), "a"), (None, None), (frozenset([9, 1]), frozenset([1.0, 9]))]
    keys = [pair[comm.rank] for pair in pairs][:: 1 - 2 * comm.rank]
    got = comm.all_reduce(dict.fromkeys(keys, comm.rank + 1), {(1, 2): "max"})
    assert list(got) == keys and list(map(type, got)) == list(map(type, keys))
    assert got == dict.fromkeys(keys, 3) | {(1, 2): 2}
    assert comm.all_reduce({(comm.rank, "x"): 1}, missing="skip") == {(0, "x"): 1, (1, "x"): 1}
    with mismatch(comm, "[(0, 0.5)]", "no such key"):
        comm.all_reduce({(comm.rank, 0.5): 1})
    with refused(comm, "rank 0", "plain value", "object"):
        comm.broadcast({object(): 1})
    x = iota(2).requires_grad_()
    comm.all_gather_concat({(1, None): x})[1, None].sum().backward()
    assert x.grad.tolist() == [2, 2]


class Named(dict):
    def __init__(self, name):
        self.name = name


class Frozen(collections.abc.Mapping):
    def __init__(self, **items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


def named():
    value = Named("first")
    value["x"] = iota(2)
    return value


@pytest.mark.parametrize(
    "sent",
    [
        CausalLMOutput(logits=iota(2, 3)),
        CausalLMOutput(loss=torch.tensor(1.0), logits=iota(2), hidden_states=(iota(1), iota(2))),
        BatchEncoding({"input_ids": iota(2, 3), "lengths": [3, 3]}),
        collections.OrderedDict(b=iota(1), a=2),
        collections.defaultdict(list, {(1, 2): [3]}),
        collections.Counter("aab"),
        types.MappingProxyType({"x": 1}),
        Frozen(x=iota(2)),
        named(),
    ],
    ids=lambda sent: type(sent).__name__,
)
@pytest.mark.filterwarnings("error")
def test_a_registered_mapping_keeps_its_type(sent):
    treecomm.register(type(sent))
    got = received(sent)
    assert type(got) is type(sent)
    assert_same(dict(got), dict(sent))
    for attribute in "name", "default_factory", "attentions":
        assert getattr(got, attribute, 0) == getattr(sent, attribute, 0)


def test_an_unregistered_mapping_warns_of_what_it_drops():
    with pytest.warns(UserWarning, match="Named arrives as a dict, without its name") as seen:
        assert_same(received(named()), {"x": iota(2)})
    assert len(seen) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for whole in (
            torch.nn.Linear(1, 1).state_dict(),
            CausalLMOutput(logits=iota(1)),
            Frozen(a=1),
        ):
            assert_same(received(whole), dict(whole))


def rollout(numbers):
    return tensordict.TensorDict(
        {
            "obs": iota(9, 2)[numbers],
            "ids": [f"id{i}" for i in numbers],
            "next": {"reward": iota(9)[numbers]},
        },
        batch_size=[len(numbers)],
        names=["env"],
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_tensordict_keeps_its_ids():
    sent = rollout([0, 1, 2, 3]).set_non_tensor("task", "reach")
    want = {"obs": sent["obs"], "ids": ["id0", "id1", "id2", "id3"], "next": {"reward": iota(4)}}
    assert_same(received(sent), want | {"task": "reach"})
    treecomm.register(tensordict.TensorDict)
    got = received(sent)
    assert type(got) is type(got["next"]) is tensordict.TensorDict
    assert (got.batch_size, got.names, got["task"]) == ((4,), ["env"], "reach")
    assert got[2]["ids"] == "id2" and torch.equal(got["next", "reward"], iota(4))
    assert received(tensordict.TensorDict({}, [3, 2])).batch_size == (3, 2)


def test_a_tensordict_is_split_and_joined_by_rows():
    treecomm.register(tensordict.TensorDict)

    def body(comm):
        local, _ = comm.scatter(rollout([0, 1, 2, 3, 4]), lists="rows")
        numbers = [[0, 1, 2], [3, 4]][comm.rank]
        assert local.batch_size == (len(numbers),)
        assert list(local["ids"]) == [f"id{i}" for i in numbers]
        whole = comm.all_gather_concat(local, lists="rows")
        assert whole.batch_size == whole["next"].batch_size == (5,) and whole[4]["ids"] == "id4"
        assert torch.equal(whole["obs"], iota(5, 2))

    treecomm.simulate(2, body)


def test_a_tensorclass():
    @tensordict.tensorclass
    class Sample:
        pixels: torch.Tensor
        source: str
        label: torch.Tensor | None = None

    sent = Sample(iota(2, 3), "web", batch_size=[2])
    assert_same(received(sent), {"pixels": iota(2, 3), "source": "web", "label": None})
    got = received(treecomm.register(Sample) and sent)
    assert type(got) is Sample and (got.batch_size, got.source, got.label) == ((2,), "web", None)
    assert torch.equal(got.pixels, iota(2, 3))


class Scaled:
    def __init__(self, data, unit):
        self.data, self.unit = data, unit


def test_a_node_of_pytorchs_pytrees():
    torch.utils._pytree.register_pytree_node(
        Scaled, lambda value: ([value.data], [value.unit]), lambda data, unit: Scaled(*data, *unit)
    )
    treecomm.register(Scaled)
    treecomm.register(collections.deque)
    got = received(collections.deque([Scaled(iota(2), "m")], maxlen=3))
    assert (type(got), got.maxlen, type(got[0]), got[0].unit) == (collections.deque, 3, Scaled, "m")
    with pytest.raises(treecomm.Error, match="encode="):
        received(Scaled(iota(2), print))


class Box:
    def __init__(self, held):
        self.held = held


@pytest.mark.parametrize("held", [iota(2), [1, "a"], {"x": iota(1)}, (1,), None])
def test_encode_and_decode(held):
    treecomm.register(Box, encode=lambda box: box.held, decode=Box)
    got = received({"box": Box(held)})["box"]
    assert type(got) is Box
    assert_same(got.held, held)
    children, tag = _containers.as_builtin(Box(held))
    assert_same(_containers.rebuild("unknown" + tag, children), held)


def test_an_encode_or_a_decode_that_raises_leaves_the_ranks_in_step():
    def encode(box):
        return {"held": 1 / box.held}

    treecomm.register(Box, encode=encode, decode=lambda tree: Box(1 / (tree["held"] - 1)))

    def body(comm):
        with refused(comm, "rank 1", '["b"]', "ZeroDivisionError"):
            comm.all_gather({"b": Box(2 - 2 * comm.rank)})
        if comm.rank == 0:
            comm.send(Box(1), 1)
        else:
            with pytest.raises(ZeroDivisionError):
                comm.recv(0)
        assert comm.broadcast("next") == "next"

    treecomm.simulate(2, body)


def test_what_cannot_be_registered():
    for cls, options in [(Box, {}), (Box, {"encode": str})]:
        with pytest.raises(TypeError, match="encode"):
            treecomm.register(cls, **options)


def test_mutated_values_and_tags_give_a_value_or_an_error_and_import_nothing(monkeypatch):
    values = [2**70, {1.5, np.int8(3)}, slice([1], {"a": b"b"}), np.dtype("U3"), torch.Size([2])]
    values += [torch.device("cpu"), torch.float16, np.datetime64("2020"), range(3), 1j]
    samples = [_values.encode(value) for value in values] + [_keys.for_core((1, 0.5))]
    words = [b'"os.system"', b'"class"', b'"enum"', b"[", b"]", b",", b'"0xffffffffff"', b"null"]
    imported = set()
    real = _values.importlib.import_module
    monkeypatch.setattr(
        _values.importlib, "import_module", lambda name: imported.add(name) or real(name)
    )
    rng, outcomes = random.Random(0), collections.Counter()
    for _ in range(20_000):
        parts = rng.choice(samples).split(b",")
        parts[rng.randrange(len(parts))] = rng.choice(words + rng.choice(samples).split(b","))
        try:
            _keys.from_bytes(b",".join(parts))
            outcomes["value"] += 1
        except treecomm.Error:
            outcomes["error"] += 1
    assert min(outcomes["value"], outcomes["error"]) > 500 and imported == {"numpy", "torch"}
    assert _values.encode(Box) is None


def test_non_tensor_data_is_joined_by_row():
    treecomm.register(tensordict.TensorDict)

    def body(comm):
        local, split = comm.scatter(rollout([0, 1]).set_non_tensor("shape", [1, 2]), lists="rows")
        whole = comm.undispatch(local, split, lists="rows")
        assert [row["ids"] for row in whole] == ["id0", "id1"] and whole["shape"] == [1, 2]
        mine = {"x": iota(2), "file": f"f{comm.rank}", "none": tensordict.TensorDict({}, [2])}
        joined = comm.all_gather_concat(tensordict.TensorDict(mine, [2]), lists="rows")
        assert [row["file"] for row in joined] == ["f0", "f0", "f1", "f1", "f2", "f2"]
        with refused(comm, "along dim 0, not 1"):
            comm.all_gather_concat(rollout([0]), 1, lists="rows")

    treecomm.simulate(3, body)


def test_a_mapping_that_keeps_its_items_in_a_list():
    @treecomm.register
    class Pairs(Frozen):
        def __init__(self, items, unit="m"):
            self.pairs, self.unit = list(items.items()), unit

        _items = property(lambda self: dict(self.pairs))

    got = treecomm.simulate(2, lambda comm: comm.all_reduce(Pairs({"n": 1 + comm.rank}, None)))
    assert [(dict(one), one.unit) for one in got] == [({"n": 3}, None)] * 2


def test_more_values_arrive_as_they_were():
    treecomm.register(collections.OrderedDict)
    state = torch.nn.BatchNorm1d(1).state_dict()
    got = received([torch.Size([1, 2]), np.float32, np.array([["a", "bc"]]), state])
    assert_same(got[:3], [torch.Size([1, 2]), np.float32, np.array([["a", "bc"]])])
    assert got[3]._metadata == state._metadata


def test_an_encode_that_copies_cannot_be_an_out():
    def body(comm):
        box = Box(iota(2) * comm.rank)
        comm.broadcast(box, 1, out=box)
        return box.held.tolist()

    treecomm.register(Box, encode=lambda box: box.held, decode=Box)
    assert treecomm.simulate(2, body) == [[0, 1]] * 2
    treecomm.register(Box, encode=lambda box: box.held.clone(), decode=Box)
    with pytest.raises(treecomm.Error, match="makes new tensors"):
        treecomm.simulate(2, body)
