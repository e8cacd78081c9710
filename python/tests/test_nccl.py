"""The way to the NCCL backend, as far as it can run without a GPU."""

import ctypes
import sys
import threading
import types
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import treecomm
from processes import PACKAGE, launch, run_all

STAND_IN = Path(__file__).with_name("libnccl_stand_in.so")
CHECK = Path(__file__).parents[2] / "tools/bundle/check_torch.py"


class Block:
    """What PyTorch's allocator would own."""


def on_the_stand_in(control):
    """Needs a process of its own. A GPU's tensors are meta tensors that know their address."""
    from concurrent.futures import ThreadPoolExecutor

    from treecomm import _arrays, _core, _gloo, _torch_backends, _torch_groups

    gpus = ctypes.CDLL(STAND_IN)
    gpus.TreecommStandInStream.restype = gpus.TreecommStandInAllocate.restype = ctypes.c_void_p
    gpus.TreecommStandInAllocate.argtypes = ctypes.c_int64, ctypes.c_void_p
    mine, store, blocks = threading.local(), dist.HashStore(), weakref.WeakSet()
    torch.cuda.current_device = lambda: 0  # Rank 1's group is bound to another.
    torch.cuda.current_stream = lambda gpu: types.SimpleNamespace(cuda_stream=mine.stream)
    del torch.Tensor.__dlpack_c_exchange_api__
    from_capsule, describe = _arrays.tensor_from_capsule, _arrays.describe_tensor

    def tensor_from_capsule(capsule, dtype):
        address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        start = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # A DLTensor begins with its address, and the type and number of its device.
        kind, gpu = device = (ctypes.c_int32 * 2).from_address(start + 8)
        device[:] = 1, 0
        unreadable = from_capsule(capsule, dtype)
        if kind == 1:
            return unreadable
        tensor = torch.empty_like(unreadable, device="meta")
        tensor.memory, tensor.gpu = unreadable, gpu
        return tensor

    def describe_tensor(x):
        return (*describe(x.memory)[:4], x.gpu) if x.is_meta else describe(x)

    _arrays.tensor_from_capsule, _arrays.describe_tensor = tensor_from_capsule, describe_tensor

    def allocate(gpu, size):
        blocks.add(block := Block())
        return block, gpus.TreecommStandInAllocate(size, mine.stream)

    def connect(store, name, rank, *arguments, connect=_gloo.connect):
        connected = connect(store, name, rank, *arguments)
        if control == "nccl" and rank == 1:
            raise RuntimeError("no route to host")
        return connected

    _torch_backends._allocate, _gloo.connect = allocate, connect

    def run(rank):
        mine.stream = gpus.TreecommStandInStream(rank)
        group = _torch_groups.Group((0, 1), rank, {}, store, rank or None)
        options = _core.Options(60, None, None)
        comm = _torch_backends.open_nccl(group, store, options, control == "shm", str(STAND_IN))
        assert (comm.backend, comm.device) == ("nccl", f"cuda:{rank}")
        tree = comm.broadcast({"x": torch.arange(5.0).numpy(), "name": "a"} if rank == 0 else None)
        assert tree["x"].gpu == rank and len(blocks) > 0
        mine.stream = gpus.TreecommStandInStream(rank)
        part = comm.split(0)
        waits = gpus.TreecommStandInHostWaits(rank)
        total = part.all_reduce(tree)
        assert gpus.TreecommStandInHostWaits(rank) - waits == (control == "nccl")
        comm.synchronize()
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
