"""`reshard`, `transfer` and `treecomm.torch` against DTensor itself, on four Gloo processes."""

import itertools
import random
import traceback

import pytest
import torch
import torch.distributed as dist
import treecomm
from checks import refused
from processes import run
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing import assert_close
from treecomm import Part, Parts
from treecomm.torch import layout_of, redistribute


def numbers(seed, shape):
    """Multiples of 4, whose sums and means are exact in any order."""
    generator = torch.Generator().manual_seed(seed)
    return 4 * torch.randint(-99, 99, shape, generator=generator).double()


def shard(whole, mesh, placements):
    """Nothing is sent."""
    if torch.__version__ >= (2, 7):
        return distribute_tensor(whole, mesh, placements, src_data_rank=None)
    meta = {"shape": whole.shape, "stride": whole.stride()}
    replicas = DTensor.from_local(whole.clone(), mesh, [Replicate()] * mesh.ndim, **meta)
    return replicas.redistribute(placements=placements)


def dtensor(seed, shape, mesh, placements, requires_grad=False):
    """Ranks along a Partial have different values. Nothing is sent."""
    coordinate = mesh.get_coordinate() or [0] * mesh.ndim
    seed += sum(1000 * (i + 1) * coordinate[i] for i, p in enumerate(placements) if p.is_partial())
    whole = numbers(seed, shape)
    plain = [Replicate() if p.is_partial() else p for p in placements]
    tensor = shard(whole, mesh, plain)
    if plain != placements:
        meta = {"shape": whole.shape, "stride": whole.stride()}
        tensor = DTensor.from_local(tensor.to_local(), mesh, placements, **meta)
    return tensor.requires_grad_(requires_grad)


def on_one_process(seed, shape, mesh, placements):
    """The whole tensor that `dtensor` stands for, if its Partials have one op."""
    dims = [i for i, p in enumerate(placements) if p.is_partial()]
    shifts = itertools.product(*([1000 * (i + 1) * c for c in range(mesh.size(i))] for i in dims))
    terms = torch.stack([numbers(seed + sum(shift), shape) for shift in shifts])
    ops = {"sum": torch.sum, "avg": torch.mean, "min": torch.amin, "max": torch.amax}
    return ops[placements[dims[0]].reduce_op if dims else "sum"](terms, 0)


def assert_same(actual, expected):
    assert actual.device_mesh == expected.device_mesh
    assert (actual.placements, actual.shape) == (expected.placements, expected.shape)
    if any(p.is_partial() for p in expected.placements):  # The terms are not unique.
        assert_close(actual.full_tensor(), expected.full_tensor(), rtol=0, atol=0)
    else:
        assert_close(actual.to_local(), expected.to_local(), rtol=0, atol=0)


def random_move(rng, mesh, ops=("sum", "avg", "min", "max")):
    """A shape, and two lists of placements between which DTensor can move."""
    shape = [rng.choice([1, 2, 3, 5, 6, 9]) for _ in range(rng.randint(1, 3))]
    plain = [Replicate(), *map(Shard, range(len(shape)))]
    src = rng.choices([*plain, Partial(rng.choice(ops))], k=mesh.ndim)
    return (
        shape,
        src,
        [p if p.is_partial() and rng.random() < 0.3 else rng.choice(plain) for p in src],
    )


def plain_layout(mesh, placements):
    def convert(p):
        if p.is_partial():
            return treecomm.Partial(p.reduce_op.replace("avg", "mean"))
        return treecomm.Shard(p.dim) if p.is_shard() else treecomm.Replicate()

    return treecomm.Layout(treecomm.Mesh(mesh.mesh.tolist()), [convert(p) for p in placements])


def model(seed, mesh=None, tied=False):
    """With a mesh it is under FSDP2, and over tensor parallelism if that has two dims."""
    torch.manual_seed(seed)
    shapes = {"q": (6, 8), "k": (6, 4), "v": (6, 4), "o": (8, 6), "head": (6, 5)}
    layers = {name: torch.nn.Linear(*shape, bias=name == "q") for name, shape in shapes.items()}
    layers |= {"embed": torch.nn.Embedding(5, 6), "norm": torch.nn.LayerNorm(6)}
    made = torch.nn.Sequential()
    for name, layer in layers.items():
        made.add_module(name, layer)
    for parameter in made.parameters():
        torch.nn.init.normal_(parameter)
    if tied:
        made.head.weight = made.embed.weight
    if mesh is not None and mesh.ndim == 2:
        plan = {name: ColwiseParallel() for name in "qkv"} | {"o": RowwiseParallel()}
        parallelize_module(made, mesh["tp"], plan)
        mesh = mesh["dp"]
    if mesh is not None:
        fully_shard(made, mesh=mesh)
    return made


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


class Checks:
    """Every rank runs every public method, in order."""

    def __init__(self, comm):
        self.comm = comm
        self.line = init_device_mesh("cpu", (4,))
        self.grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        self.trainers, self.servers = DeviceMesh("cpu", [0, 1]), DeviceMesh("cpu", [2, 3])
        self.three = DeviceMesh("cpu", [1, 2, 3])

    def random_uneven_shapes(self):
        rng = random.Random(0)
        for mesh, count in ((self.line, 20), (self.grid, 60)):
            moves = [random_move(rng, mesh) for _ in range(count)]
            tree = [dtensor(i, shape, mesh, src) for i, (shape, src, _) in enumerate(moves)]
            targets = [dst for _, _, dst in moves]
            results = redistribute(tree, placements=targets)
            parts = self.comm.reshard(
                [x.to_local() for x in tree],
                [plain_layout(mesh, x.placements) for x in tree],
                [plain_layout(mesh, dst) for dst in targets],
            )
            wholes = redistribute(results, placements=[Replicate()] * mesh.ndim)
            for i, (shape, src, dst) in enumerate(moves):
                expected = on_one_process(i, shape, mesh, src)
                assert_equal(wholes[i].to_local(), expected)
                if not any(p.is_partial() for p in dst):
                    assert_same(results[i], shard(expected, mesh, dst))
            for x, dst, result, part in zip(tree, targets, results, parts, strict=True):
                if torch.__version__ >= (2, 10):  # On Gloo, that of 2.6 adds whatever the op.
                    assert_same(result, x.redistribute(placements=dst))
                assert_close(part, result.to_local(), rtol=0, atol=0)

    def gradients_with_any_placements(self):
        rng = random.Random(1)
        moves = [random_move(rng, self.grid, ["sum"]) for _ in range(40)]
        tree = [dtensor(i, shape, self.grid, src, True) for i, (shape, src, _) in enumerate(moves)]
        kinds = [Replicate(), Shard(0), Partial()]
        grads = [dtensor(7, x.shape, self.grid, rng.choices(kinds, k=2)) for x in tree]
        targets = [dst for _, _, dst in moves]
        actual = torch.autograd.grad(redistribute(tree, placements=targets), tree, grads)
        if torch.__version__ < (2, 13):  # DTensor's own are wrong there. A move is the identity.
            assert_equal([x.full_tensor() for x in actual], [x.full_tensor() for x in grads])
            return
        theirs = [x.redistribute(placements=dst) for x, dst in zip(tree, targets, strict=True)]
        expected = torch.autograd.grad(theirs, tree, grads)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)

    def unused_frozen_and_plain_leaves(self):
        tree = {key: dtensor(0, [5, 3], self.line, [Shard(0)], True) for key in "ab"}
        tree |= {"frozen": tree["a"].detach(), "ids": tree["a"].detach().long()}
        tree |= {"plain": torch.ones(2), "dtype": torch.int8}
        result = redistribute(tree, placements=[Shard(-1)])
        assert result["plain"] is tree["plain"] and result["dtype"] is torch.int8
        assert not result["frozen"].requires_grad
        assert_same(result["ids"], tree["ids"].redistribute(placements=[Shard(1)]))
        result["a"].to_local().square().sum().backward()
        grad = tree["a"].grad
        if torch.__version__ < (2, 13):  # Autograd replicates an uneven gradient that it keeps.
            grad = grad.redistribute(placements=[Shard(0)])
        assert_same(grad, 2 * tree["frozen"])
        assert tree["b"].grad is None

    def second_derivatives(self):
        x = dtensor(0, [5, 3], self.line, [Shard(0)], True)
        y = redistribute(x, placements=[Shard(1)])
        (first,) = torch.autograd.grad(y * y, x, torch.ones_like(y), create_graph=True)
        (second,) = torch.autograd.grad(first, x, torch.ones_like(first))
        assert_same(second, torch.full_like(x, 2))

    def across_meshes(self):
        meshes = [self.trainers, self.servers, self.three, self.grid]
        for src, dst in zip(meshes * 2, meshes[1:] + meshes[:1] + meshes[::-1], strict=True):
            rows, columns = [Shard(0)] * src.ndim, [Shard(1)] * dst.ndim
            tree = {
                "weight": dtensor(0, [5, 7], src, rows, True),
                "scale": dtensor(1, [], src, [Replicate()] * src.ndim),
            }
            result = redistribute(tree, dst, {"weight": columns, "scale": [Replicate()] * dst.ndim})
            assert_same(result["weight"], dtensor(0, [5, 7], dst, columns))
            inside = dst.get_coordinate() is not None
            assert result["scale"].to_local() == (numbers(1, []) if inside else 0)
            result["weight"].backward(dtensor(2, [5, 7], dst, columns))
            assert_same(tree["weight"].grad, dtensor(2, [5, 7], src, rows))

    def only_the_ranks_of_a_mesh_take_part(self):
        x = dtensor(0, [5, 2], self.three, [Shard(0)])
        before = self.comm.stats()
        for _ in range(1 if self.comm.rank else 3):
            result = redistribute(x, placements=[Replicate()])
            assert_same(result, dtensor(0, [5, 2], self.three, [Replicate()]))
        assert (self.comm.stats() - before).rounds == 0

    def submeshes_keep_their_own_values(self):
        row, column = self.grid.get_coordinate()
        tree = {
            "tp": dtensor(row, [5], self.grid["tp"], [Shard(0)]),
            "dp": dtensor(column, [3], self.grid["dp"], [Shard(0)]),
            "both": dtensor(9, [6], self.grid, [Shard(0), Shard(0)]),
        }
        tree = dict(reversed(tree.items())) if self.comm.rank == 1 else tree
        result = redistribute(tree, placements=lambda path, x: [Replicate()] * x.device_mesh.ndim)
        for key in sorted(tree):  # DTensor itself needs one order on all ranks.
            assert_close(result[key].to_local(), tree[key].full_tensor())

    def fsdp_over_tp(self):
        nested = [_StridedShard(0, split_factor=2), Shard(0)]
        whole, (row, column) = numbers(0, [8, 3]), self.grid.get_coordinate()
        local = whole.chunk(2)[column].chunk(2)[row]
        x = DTensor.from_local(local, self.grid, nested).requires_grad_()
        result = redistribute(x, placements=[Replicate(), Replicate()])
        assert_close(result.to_local(), whole)
        assert_same(redistribute(result, placements=nested), x)
        result.backward(result.detach())
        assert_same(x.grad, x)

    def a_new_shard_does_not_alias_the_whole(self):
        x = dtensor(0, [8], self.line, [Replicate()])
        redistribute(x, placements=[Shard(0)]).zero_()
        assert_close(x.to_local(), numbers(0, [8]))

    def pending_collectives_are_awaited(self):
        x = dtensor(0, [8, 4], self.line, [Shard(0)])
        pending = x.redistribute(placements=[Replicate()], async_op=True)
        assert_same(redistribute(pending, placements=[Shard(0)]), x)

    def rounds_do_not_grow_with_leaves(self):
        def rounds(leaves):
            tree = [dtensor(i, [5, 6], self.line, [Shard(0)], True) for i in range(leaves)]
            for _ in range(2):  # The second pass knows the structure.
                before = self.comm.stats()
                result = redistribute(tree, placements=[Shard(1)], comm=self.comm)
                torch.autograd.backward(result, [x.detach() for x in result])
            return (self.comm.stats() - before).rounds

        assert 0 < rounds(1) == rounds(30) <= 4

    def one_ranks_mistake_is_an_error_on_all(self):
        tree = {"layer": [dtensor(0, [5, 3], self.line, [Shard(0)])]}
        mistakes = [
            ([Shard(0), Shard(1)], r'\["layer"\]\[0\]: 2 placements for a mesh of 1'),
            ([Shard(2)], r'\["layer"\]\[0\]'),
            ([Shard(-3)], r'\["layer"\]\[0\]'),
            ([Partial("product")], "no placement like"),
            (Replicate(), "not a list"),
            ({"layre": [Replicate()]}, r'\["layre"\], which the tree lacks'),
            ([Shard(1)], "disagree"),
            (lambda path, x: {}[path[0]], "KeyError: 'layer'"),
        ]
        for mistake, message in mistakes:
            with pytest.raises(treecomm.Error, match=message):
                redistribute(tree, placements=mistake if self.comm.rank == 2 else [Replicate()])
        with pytest.raises(TypeError, match="device_mesh is a str"):
            redistribute(tree, "tp")
        with pytest.raises(treecomm.Error, match="device_mesh is a str"):
            redistribute(tree, "tp" if self.comm.rank == 2 else None, comm=self.comm)
        self.comm.barrier()

    def a_mistake_on_one_mesh_reaches_the_ranks_of_the_next(self):
        tree = {name: dtensor(0, [4], self.grid[name], [Shard(0)]) for name in ("dp", "tp")}
        table = {"tp": [Replicate()]} | ({"dp": [Replicate()]} if self.comm.rank else {})
        with pytest.raises(treecomm.Error, match="KeyError: 'dp'"):
            redistribute(tree, placements=lambda path, x: table[path[0]])
        assert_close(redistribute(tree, placements=[Replicate()])["tp"].to_local(), numbers(0, [4]))

    def inputs_whose_results_share_a_gradient_accumulate_apart(self):
        x, y = (dtensor(seed, [8], self.line, [Shard(0)], True) for seed in range(2))
        scale = dtensor(2, [8], self.line, [Shard(0)])
        for _ in range(2):
            a, b = redistribute((x, y))
            ((a + b) * scale).to_local().sum().backward()
        assert_same(x.grad, 2 * scale)
        assert_same(y.grad, 2 * scale)

    def a_state_dict_of_fsdp_over_tp_is_gathered(self):
        state, whole = model(0, self.grid).state_dict(), model(0).state_dict()
        assert type(state["q.weight"].placements[0]) is _StridedShard
        result = redistribute(state, placements=lambda path, x: [Replicate()] * x.device_mesh.ndim)
        assert_equal({name: x.to_local() for name, x in result.items()}, whole)

    def a_state_dict_of_fsdp_over_tp_moves_to_another_mesh(self):
        state, whole = model(0, self.grid).state_dict(), model(0).state_dict()
        assert state["norm.weight"].device_mesh == self.grid["dp"]
        for mesh in self.servers, self.line, self.grid["tp"]:
            result = redistribute(state, mesh, [Shard(0)])
            for name, x in whole.items():
                assert_same(result[name], shard(x, mesh, [Shard(0)]))
            back = redistribute(
                result,
                lambda path, x: state[path[0]].device_mesh,
                lambda path, x: state[path[0]].placements,
            )
            for name, x in state.items():
                assert_same(back[name], x)

    def a_slice_keeps_its_own_values_beside_a_leaf_that_changes_mesh(self):
        column = self.grid.get_coordinate()[1]
        tree = {
            "stays": dtensor(column, [3], self.grid["dp"], [Shard(0)]),
            "moves": dtensor(5, [3], self.grid["dp"], [Shard(0)], True),
        }
        result = redistribute(tree, {"moves": self.line}, [Replicate()])
        assert_equal(result["stays"].to_local(), numbers(column, [3]))
        assert_equal(result["moves"].to_local(), numbers(5, [3]))
        result["moves"].backward(dtensor(6, [3], self.line, [Replicate()]))
        assert_same(tree["moves"].grad, dtensor(6, [3], self.grid["dp"], [Shard(0)]))

    def layouts_of_dtensors_suit_reshard(self):
        state, whole = model(0, self.grid).state_dict(), model(0).state_dict()
        layouts = {name: layout_of(x) for name, x in state.items()}
        rows, same = treecomm.Shard(0), treecomm.Replicate()
        assert layouts["q.weight"] == treecomm.Layout(
            treecomm.Mesh([[0, 1], [2, 3]]), [rows, rows], {0: [1, 0]}
        )
        assert layouts["norm.weight"] == treecomm.Layout(
            treecomm.Mesh([[0, 2], [1, 3]]), [same, rows]
        )
        local = {name: x.to_local() for name, x in state.items()}
        assert_equal(self.comm.collect(local, layouts), whole)
        outside = dtensor(0, [5], self.servers, [Partial("avg")])
        assert layout_of(outside) == plain_layout(self.servers, outside.placements)
        with pytest.raises(TypeError, match="expected a DTensor, not a Tensor"):
            layout_of(local["q.weight"])

    def slices_of_three_dims_are_replicas(self):
        cube = init_device_mesh("cpu", (2, 1, 2), mesh_dim_names=("a", "b", "c"))
        for names, ranks in (("a", "b"), (0, 2, 1, 3)), (("b", "c"), (0, 1, 2, 3)):
            x = dtensor(0, [5, 3], cube[names], [Shard(0), Shard(1)])
            assert layout_of(x).mesh.ranks == ranks
            assert_equal(self.comm.collect(x.to_local(), layout_of(x)), numbers(0, [5, 3]))

    def transfer_between_any_meshes_and_placements(self):
        rng = random.Random(2)
        meshes = [self.line, self.grid, self.servers, self.three, self.grid["dp"], self.grid["tp"]]
        have, want, expected = [], [], []
        for seed, (src, dst) in enumerate(itertools.product(meshes, repeat=2)):
            shape = [rng.choice([1, 2, 3, 5, 9]) for _ in range(rng.randint(0, 3))]
            kinds = [Replicate(), *map(Shard, range(len(shape)))]
            before, after = (rng.choices(kinds, k=mesh.ndim) for mesh in (src, dst))
            have.append(dtensor(seed, shape, src, before))
            want.append(torch.nn.Parameter(dtensor(99, shape, dst, after)))
            expected.append(dtensor(seed, shape, dst, after))
        self.comm.transfer(have, want, fills=want)
        for x, same in zip(want, expected, strict=True):
            if x.device_mesh.get_coordinate() is not None:
                assert_same(x, same)

    def transfer_of_a_checkpoint_into_fsdp_with_a_tied_head(self):
        whole = model(0, tied=True).state_dict()
        without_head = {name: x for name, x in whole.items() if name != "head.weight"}
        for mesh, checkpoint in itertools.product([self.line, self.grid], [whole, without_head]):
            state = model(1, mesh, tied=True).state_dict()
            self.comm.transfer(checkpoint if self.comm.rank == 0 else None, state, fills=state)
            for name, x in model(0, mesh, tied=True).state_dict().items():
                assert_same(state[name], x)

    def transfer_from_fsdp_over_tp_into_fused_bf16(self):
        state, whole = model(0, self.grid).state_dict(), model(0).state_dict()
        half = self.comm.rank % 2
        qkv = torch.zeros(8, 6, dtype=torch.bfloat16)
        want = {
            f"{name}.weight": Part(rows, (half * len(rows), 0), (2 * len(rows), 6))
            for name, rows in zip("qkv", qkv.split([4, 2, 2]), strict=True)
        }
        self.comm.transfer(state, want, cast=True, unused="ignore", fills=qkv)
        assert_equal(qkv, torch.cat([whole[name].chunk(2)[half] for name in want]).bfloat16())

    def transfer_of_uneven_and_packed_strided_shards(self):
        row, column = self.grid.get_coordinate()
        whole = numbers(0, [7, 16])
        packed = [piece.chunk(4, 1)[self.comm.rank] for piece in whole.chunk(2, 1)]
        cases = [
            (whole.chunk(2)[column].chunk(2)[row], self.grid, 0, [Shard(0)]),
            (torch.cat(packed, 1), self.line, 1, []),  # As of a fused gate and up projection.
        ]
        for local, mesh, dim, rest in cases:
            placements = [_StridedShard(dim, split_factor=2), *rest]
            meta = {"shape": whole.shape, "stride": whole.stride()}
            x = DTensor.from_local(local.clone(), mesh, placements, **meta)
            got = torch.zeros_like(whole)
            self.comm.transfer(x, got)
            assert_equal(got, whole)
            self.comm.transfer(-whole if self.comm.rank == 3 else None, x, fills=x)
            assert_equal(x.to_local(), -local)
        with pytest.raises(treecomm.Error, match="no placement like _StridedShard"):
            redistribute(x, placements=[Replicate()])

    def transfer_of_dtensors_in_parts_and_of_pending_ones(self):
        top, bottom = (dtensor(seed, [4, 3], self.line, [Shard(0)]) for seed in range(2))
        pending = bottom.redistribute(placements=[Replicate()], async_op=True)
        have = {
            "stacked": Parts([Part(top, (0, 0), (8, 3)), Part(pending, (4, 0), (8, 3))]),
            "local": top.redistribute(placements=[Replicate()], async_op=True).to_local(),
        }
        copies = [dtensor(9, [4, 3], mesh, [Shard(1)]) for mesh in (self.trainers, self.three)]
        want = {"stacked": torch.zeros(8, 3).double(), "local": Parts(copies)}
        self.comm.transfer(have, want)
        assert_equal(want["stacked"], torch.cat([numbers(seed, [4, 3]) for seed in range(2)]))
        for x in copies:
            assert_same(x, dtensor(0, [4, 3], x.device_mesh, [Shard(1)]))

    def a_prepared_transfer_notices_a_new_local_tensor(self):
        x, got = dtensor(0, [8], self.line, [Shard(0)]), torch.zeros(8).double()
        prepared = self.comm.split(0).prepare_transfer(x, got)
        x.mul_(2)
        prepared.run()
        assert_equal(got, 2 * numbers(0, [8]))
        dist.barrier()  # The error closes the communicator for every rank.
        x._local_tensor = x._local_tensor.clone()  # As FSDP2 does when a model is moved.
        with pytest.raises(treecomm.Error, match="prepare again"):
            prepared.run()

    def an_empty_shard_may_have_lost_its_shape(self):
        whole = numbers(0, [3, 2])
        local = whole[self.comm.rank][None] if self.comm.rank < 3 else whole.new_empty(0)
        x = DTensor.from_local(local, self.line, [Shard(0)], shape=whole.shape, stride=(2, 1))
        assert_equal(redistribute(x, placements=[Replicate()]).to_local(), whole)

    def transfer_refuses_a_partial_and_shards_of_other_sizes(self):
        terms = dtensor(0, [4], self.line, [Partial()])
        with refused(self.comm, '["grad"]', "Partial", "reshard"):
            self.comm.transfer({"grad": terms} if self.comm.rank == 2 else None, unused="ignore")
        local = torch.ones(1 if self.comm.rank else 2)
        balanced = DTensor.from_local(local, self.line, [Shard(0)], shape=(5,), stride=(1,))
        with refused(self.comm, '["w"]', "local shape is [1]", "Part"):
            self.comm.transfer({"w": balanced}, {"w": torch.zeros(5)})


NAMES = [name for name in vars(Checks) if not name.startswith("_")]


def run_checks(comm):
    """Each check's error, or None. After a failure on some ranks only, the rest cannot run."""
    checks, outcomes = Checks(comm), {}
    for name in NAMES:
        try:
            getattr(checks, name)()
            outcomes[name] = None
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
            return outcomes
    dist.barrier()
    return outcomes


@pytest.fixture(scope="module")
def outcomes():
    return run("shm", 4, run_checks)


@pytest.mark.parametrize("name", NAMES)
def test_against_dtensor(outcomes, name):
    errors = [of_rank.get(name, "An earlier check failed.") for of_rank in outcomes]
    assert not any(errors), "\n".join(filter(None, errors))
