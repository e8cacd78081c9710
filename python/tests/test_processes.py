"""Real processes: Gloo, MPI, signals and exit."""

import os
import signal
import sys
import threading
import time

import pytest
import test_async
import test_cases
import test_operations
import torch
import torch.distributed as dist
import treecomm
from checks import iota
from processes import launch, run, run_all

SHARED = {
    name: test
    for module in (test_async, test_cases, test_operations)
    for name, test in vars(module).items()
    if hasattr(test, "body")
}


def run_shared_tests(world):
    comms = {size: world.split(0 if world.rank < size else None) for size in range(1, 6)}
    ran = []
    for name, test in SHARED.items():
        if test.ranks <= world.size and comms[test.ranks] is not None:
            print(f"rank {world.rank}: {name}", flush=True)
            test.body(comms[test.ranks])
            ran.append(name)
        world.barrier()
    return world.backend, ran


def check_groups(world):
    from torch.distributed.device_mesh import DeviceMesh

    rank = dist.get_rank()
    assert (world.rank, world.size) == (rank, 5) and treecomm.from_torch() is world
    with pytest.raises(treecomm.Error, match="first from_torch"):
        treecomm.from_torch(staging_bytes=8192)
    with pytest.raises(treecomm.Error, match="NCCL for 'cuda'"):
        treecomm.from_torch(device="cuda")

    group = dist.new_group([1, 3])
    mesh = DeviceMesh("cpu", [[4, 2], [1, 0]], mesh_dim_names=("dp", "tp"))
    if rank in (1, 3):
        assert treecomm.from_torch(group).all_gather(rank) == [1, 3]
        assert treecomm.from_torch(group) is treecomm.from_torch(group)
    else:
        with pytest.raises(treecomm.Error, match="not in the group"):
            treecomm.from_torch(group)
    if rank == 3:
        with pytest.raises(treecomm.Error, match="not in the DeviceMesh"):
            treecomm.from_torch(mesh)
    else:
        assert treecomm.from_torch(mesh).all_gather(rank) == [0, 1, 2, 4]
        assert treecomm.from_torch(mesh) is treecomm.from_torch(mesh)
        row = treecomm.from_torch(mesh["tp"]).all_gather(rank)
        assert row == dist.get_process_group_ranks(mesh.get_group("tp"))

    # The program's own traffic may be under way.
    total = torch.ones(1)
    work = dist.all_reduce(total, async_op=True)
    assert world.all_reduce(2) == 10
    work.wait()
    assert total == 5


def press_ctrl_c_during(comm, operation):
    def press():
        while operation not in comm.history().splitlines()[-1]:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press).start()


def check_failures(world, new_pair):
    """Rank 0 waits in vain for rank 1, and each way out closes the communicator."""
    late, interrupted, aborted = (new_pair() for _ in range(3))
    if world.rank == 0:
        with pytest.raises(treecomm.Error, match="rank 1") as raised:
            late.all_reduce(1, timeout=0.2)
        assert raised.value.code == "DEADLINE_EXCEEDED"
        interrupted.barrier()
        press_ctrl_c_during(interrupted, "Recv")
        with pytest.raises(KeyboardInterrupt):
            interrupted.recv(1)
        threading.Timer(0.2, aborted.abort).start()
        with pytest.raises(treecomm.Error, match="abort"):
            aborted.barrier()
    elif world.rank == 1:
        interrupted.barrier()
    world.barrier()
    if world.rank < 2:
        for comm in late, interrupted, aborted:
            with pytest.raises(treecomm.Error):
                comm.all_reduce(1)
            assert comm.closed


def on_gloo(world):
    def new_pair():
        group = dist.new_group([0, 1])
        return treecomm.from_torch(group) if world.rank < 2 else None

    check_groups(world)
    check_failures(world, new_pair)
    return run_shared_tests(world)


def on_mpi(world):
    check_failures(world, lambda: world.split(0 if world.rank < 2 else None))
    return run_shared_tests(world)


@pytest.mark.parametrize("backend", ["shm", "gloo"])
def test_from_torch(backend):
    assert run(backend, 5, on_gloo)[0] == ("gloo", list(SHARED))


def test_mpi():
    assert run("mpi", 5, on_mpi)[0] == ("mpi", list(SHARED))


LEAVES_THINGS_ALIVE = """
import os, sys, threading, numpy, treecomm
comm = getattr(treecomm, sys.argv[1])()
results = comm.all_gather(numpy.arange(100_000)), comm.prepare_all_reduce(numpy.ones(3))
part = comm.split(0)
comm.barrier()
print("done", "torch" in sys.modules)
"""


@pytest.mark.parametrize("backend", ["shm", "gloo"])
def test_exit_with_results_and_communicators_alive(backend):
    output = launch(backend, 2, ["-c", LEAVES_THINGS_ALIVE, "from_torch"])
    assert output.count("done True") == 2 and "leak" not in output


LEAVES_A_THREAD_WAITING = """
import os, sys, threading, time, types, treecomm
comm = treecomm.from_torch()
part = comm.split(0)

class SlowToFinalize:
    def __del__(self, sleep=time.sleep):
        sleep(1.5)

if comm.rank == 0:
    threading.Thread(target=part.recv, args=[1], daemon=True).start()
    while "Recv" not in part.history():
        time.sleep(0.01)
    sys.modules["slow"] = types.ModuleType("slow")
    sys.modules["slow"].value = SlowToFinalize()
comm.barrier()
if comm.rank == 1:
    time.sleep(0.5)  # So that its connection closes while rank 0 finalizes.
    os._exit(0)
"""


@pytest.mark.parametrize("backend", ["shm", "gloo"])
def test_exit_while_a_daemon_thread_waits(backend):
    assert "Traceback" not in launch(backend, 2, ["-c", LEAVES_A_THREAD_WAITING])


def test_mpi_needs_no_torch_and_exits_cleanly():
    assert launch("mpi", 2, ["-c", LEAVES_THINGS_ALIVE, "from_mpi"]).count("done False") == 2


def dies(comm):
    comm.barrier()
    if comm.rank == 1:
        os._exit(0)
    with pytest.raises(treecomm.Error, match="rank 1") as raised:
        comm.broadcast(iota(2), root=1)
    assert raised.value.code == "ABORTED" and comm.closed


@pytest.mark.parametrize("backend", ["shm", "gloo"])
def test_a_rank_that_dies(backend):
    script = "import treecomm, test_processes; test_processes.dies(treecomm.from_torch())"
    launch(backend, 2, ["-c", script])


def python(script):
    return run_all([([sys.executable, "-c", script], {})])


def test_ctrl_c_ends_a_simulation_unless_the_program_handles_it():
    output = python("""
import os, signal, threading, time, treecomm

def body(comm):
    if comm.rank == 0:
        try:
            return comm.recv(1)
        finally:
            released.set()
    os.kill(os.getpid(), signal.SIGINT)
    released.wait(patience)
    comm.send("received", 0)

for handler, patience in (signal.default_int_handler, None), (lambda *_: None, 1):
    signal.signal(signal.SIGINT, handler)
    released = threading.Event()
    try:
        print(treecomm.simulate(2, body)[0])
    except KeyboardInterrupt:
        print("interrupted")
""")
    assert output.split() == ["interrupted", "received"]


def test_importing_loads_no_library():
    python("""
import sys, treecomm
assert treecomm.simulate(2, lambda comm: comm.all_reduce({"a": 1})) == [{"a": 2}] * 2
assert not {"torch", "numpy", "tensordict", "torchmetrics", "transformers"} & set(sys.modules)
if sys.platform == "linux":
    loaded = open("/proc/self/maps").read()
    assert not any(name in loaded for name in ("libmpi", "libcuda", "libnccl", "libtreecomm_"))
""")


def test_a_torch_without_the_dlpack_exchange_api():
    python("""
import torch
if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    del torch.Tensor.__dlpack_c_exchange_api__
import test_values
test_values.check_every_dtype()
test_values.test_unusual_views()
""")
