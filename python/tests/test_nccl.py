"""The way to the NCCL backend, as far as it can run without a GPU."""

import ctypes
import sys
import threading
import types
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import treecomm
from processes import PACKAGE, launch, run_all

STAND_IN = Path(__file__).with_name("libnccl_stand_in.so")
CHECK = Path(__file__).parents[2] / "tools/bundle/check_torch.py"


def on_the_stand_in(control):
    """Needs a process of its own. A GPU's tensors are meta tensors that know their address."""
    from concurrent.futures import ThreadPoolExecutor

    from treecomm import _arrays, _core, _gloo, _torch_backends, _torch_groups

    gpus = ctypes.CDLL(STAND_IN)
    gpus.TreecommStandInStream.restype = gpus.TreecommStandInAllocate.restype = ctypes.c_void_p
    gpus.TreecommStandInAllocate.argtypes = ctypes.c_int64, ctypes.c_void_p
    mine, store = threading.local(), dist.HashStore()
    torch.cuda.current_device = lambda: 0  # Rank 1's group is bound to another.
    torch.cuda.current_stream = lambda gpu: types.SimpleNamespace(cuda_stream=mine.stream)
    if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):  # Older versions lack it.
        del torch.Tensor.__dlpack_c_exchange_api__
    view_of_block, describe = _arrays.view_of_block, _arrays.describe_tensor

    def on_gpu(*facts):
        unreadable = view_of_block(*facts)
        tensor = torch.empty_like(unreadable, device="meta")
        tensor.memory, tensor.gpu = unreadable, mine.gpu
        return tensor

    def describe_tensor(x):
        return (*describe(x.memory)[:4], x.gpu) if x.is_meta else describe(x)

    _arrays.view_of_block, _arrays.describe_tensor = on_gpu, describe_tensor

    def empty(gpu, size):
        memory = (ctypes.c_byte * size).from_address(
            gpus.TreecommStandInAllocate(size, mine.stream)
        )
        return torch.frombuffer(memory, dtype=torch.uint8)

    def check_storages(tree):
        """Leaves of one dtype share a storage, and `torch.save` refuses any others that do."""
        x, y, ids = (tree[key].memory.untyped_storage().data_ptr() for key in ("x", "y", "ids"))
        assert x == y != ids

    def connect(store, name, rank, *arguments, connect=_gloo.connect):
        connected = connect(store, name, rank, *arguments)
        if control == "nccl" and rank == 1:
            raise RuntimeError("no route to host")
        return connected

    _torch_backends._empty, _gloo.connect = empty, connect

    def run(rank):
        mine.stream, mine.gpu = gpus.TreecommStandInStream(rank), rank
        group = _torch_groups.Group((0, 1), rank, {}, store, rank or None)
        options = _core.Options(60, None, None)
        comm = _torch_backends.open_nccl(group, store, options, control == "shm", str(STAND_IN))
        assert (comm.backend, comm.device) == ("nccl", f"cuda:{rank}")
        batch = {"x": torch.arange(5.0), "y": torch.ones(3), "ids": torch.arange(2), "name": "a"}
        tree = comm.broadcast(batch if rank == 0 else None)
        for result in tree, comm.all_reduce(batch), comm.all_reduce(tree), *comm.all_gather(tree):
            check_storages(result)
        mine.stream = gpus.TreecommStandInStream(rank)
        part = comm.split(0)
        waits = gpus.TreecommStandInHostWaits(rank)
        total = part.all_reduce(tree)
        assert gpus.TreecommStandInHostWaits(rank) - waits == (control == "nccl")
        comm.synchronize()
        assert comm.to_host(comm.all_reduce(batch))["ids"].tolist() == [0, 2]
        assert comm.to_host(total)["y"].tolist() == [2, 2, 2]
        return comm.to_host(total)["x"].tolist(), total["x"]

    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(run, range(2)))
    assert [values for values, _ in results] == [[0, 2, 4, 6, 8]] * 2
    with pytest.raises(treecomm.Error, match="cuda:0.*use the NCCL backend"):
        treecomm.simulate(2, lambda comm: comm.all_reduce(results[0][1]))
    assert gpus.TreecommStandInIsSound()


@pytest.mark.parametrize("control", ["shm", "gloo", "nccl"])
def test_streams_allocator_store_and_control_on_the_stand_in(control):
    if not STAND_IN.exists():
        pytest.skip("tools/python/develop builds the stand-in")
    output = launch("gloo", 1, ["-c", f"import test_nccl; test_nccl.on_the_stand_in({control!r})"])
    assert output.count("every checked call waits for the GPU") == (control == "nccl")


def test_ranks_that_never_come_are_named():
    from treecomm import _torch_backends, _torch_groups

    group = _torch_groups.Group((0, 1, 2), 0, {}, None)
    store = dist.HashStore()
    store.set("came/1", "1")
    with pytest.raises(treecomm.Error, match="within 0.01s: rank 2 has not come") as raised:
        _torch_backends._open_control(group, store, 0.01, True)
    assert raised.value.code == "DEADLINE_EXCEEDED"


def test_the_real_backend_says_what_is_missing():
    if not (PACKAGE / "libtreecomm_nccl.so").exists():
        pytest.skip("treecomm was built without NCCL")
    script = """
from treecomm import Error, _backends, _core
try:
    plugin = _backends._plugin("nccl")
    _core.open_nccl(plugin, _core.Options(5, None, None), 0, 1, 0, bytes, int, int, None)
except Error as error:
    print(error.code, error)
"""
    output = run_all([([sys.executable, "-c", script], {"CUDA_VISIBLE_DEVICES": ""})])
    assert "UNAVAILABLE" in output and ("no NVIDIA driver" in output or "no GPU" in output)


def test_the_check_of_the_gpu_bundle_passes_on_gloo(tmp_path):
    assert "PASSED" in launch("gloo", 2, [CHECK, "cpu"])
    assert "PASSED" in launch("shm", 2, [CHECK, "cpu", "--store", tmp_path / "store"])
