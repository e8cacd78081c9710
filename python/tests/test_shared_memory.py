"""Which ranks of from_torch() share memory, and what happens to those that cannot."""

import os
import resource
import shutil
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import treecomm
from processes import launch, run_all
from test_processes import SHARED, run_shared_tests

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shared memory needs Linux")


def check(comm, neighbours):
    assert (comm.backend, comm.neighbours) == ("gloo", neighbours)
    assert torch.equal(comm.all_reduce(torch.ones(1 << 18)), torch.full([1 << 18], comm.size))


def choices():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    others = [r for r in range(3) if r != rank]
    world = treecomm.from_torch()
    check(world, others)
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
    check(world.split(rank // 2), [] if rank == 2 else [1 - rank])
    with pytest.raises(treecomm.Error, match="settles"):
        treecomm.from_torch(shared_memory=False)

    group = dist.new_group()
    treecomm.from_torch(group, shared_memory=False).abort()
    check(treecomm.from_torch(group), [])
    check(treecomm.from_torch(dist.new_group(), shared_memory=rank != 1), [[2], [], [0]][rank])

    os.environ["TREECOMM_SHM"] = "0"
    check(treecomm.from_torch(dist.new_group()), [])
    check(treecomm.from_torch(dist.new_group(), shared_memory=True), others)
    os.environ["TREECOMM_SHM"] = "never"
    with pytest.raises(treecomm.Error, match="TREECOMM_SHM is 'never', but must be 0 or 1"):
        treecomm.from_torch(dist.new_group())
    del os.environ["TREECOMM_SHM"]

    if rank == 0:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))
    check(treecomm.from_torch(dist.new_group()), [])
    world.barrier()


def test_choices_and_the_fall_back():
    output = launch("shm", 3, [__file__, "choices"])
    assert output.count("uses Gloo for all ranks") == output.count("ulimit -f") == 3


# Two machines with one host name, each with a network and a /dev/shm of its own. Ranks alternate.
TWO_MACHINES = """
mount -t tmpfs none /run
ip netns add machine0
ip netns add machine1
ip link add wire netns machine0 type veth peer name wire netns machine1
for machine in 0 1; do
  nsenter --net=/run/netns/machine$machine unshare --mount bash -ec '
    mount -t tmpfs -o size=64m none /dev/shm
    ip link set lo up
    ip address add 192.0.2.$(($0 + 1))/24 dev wire
    ip link set wire up
    until ip link show wire | grep -q "state UP"; do sleep 0.05; done
    RANK=$0 "$@" &
    RANK=$(($0 + 2)) "$@"
    wait $!' $machine "$@" &
  jobs+=($!)
done
wait ${jobs[0]}
wait ${jobs[1]}
"""
# With process ids of their own too, so that none outlasts the first.
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--kill-child"]


def on_two_machines(store):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=4)
    dist.barrier()
    files = set(os.listdir("/dev/shm"))  # OpenMP has some.
    world = treecomm.from_torch()
    check(world, [rank ^ 2])
    check(world.split(rank % 2), [1 - rank // 2])
    check(world.split(rank // 2), [])
    # More than /dev/shm holds.
    large = torch.arange(20 << 20, dtype=torch.int32)
    assert torch.equal(world.broadcast(large if rank == 3 else None, root=3), large)
    assert set(os.listdir("/dev/shm")) <= files
    assert run_shared_tests(world)[1] == [k for k, v in SHARED.items() if rank < v.ranks <= 4]

    doomed = world.duplicate()
    if rank == 3:
        os._exit(0)
    with pytest.raises(treecomm.Error, match="rank 3") as raised:
        doomed.barrier()
    assert raised.value.code == "ABORTED"
    print("passed", flush=True)


def test_two_machines(tmp_path):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    if not shutil.which("ip", path=path) or subprocess.run([*UNSHARE, "true"]).returncode != 0:
        pytest.skip("this needs iproute2, and the right to make namespaces")
    rank = [sys.executable, __file__, "on_two_machines", (tmp_path / "store").as_uri()]
    command = [*UNSHARE, "bash", "-ec", TWO_MACHINES, "bash", *rank]
    assert run_all([(command, {"GLOO_SOCKET_IFNAME": "wire", "PATH": path})]).count("passed") == 3


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
