"""The connections of from_torch(): who shares them, and how ranks get new ones."""

import datetime
import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
import treecomm
from processes import launch


def assert_torch_works(group=None):
    total = torch.ones(1)
    dist.all_reduce(total, group=group)
    assert total == dist.get_world_size(group)


def time_out(comm):
    """Rank 0 waits in vain, and the others find out at their next call."""
    if comm.rank == 0:
        with pytest.raises(treecomm.Error, match="rank 1") as raised:
            comm.recv(1, timeout=0.05)
        assert raised.value.code == "DEADLINE_EXCEEDED"
    assert_torch_works()
    with pytest.raises(treecomm.Error):
        comm.barrier()
    assert comm.closed


def a_failure_closes_nothing_else():
    world = treecomm.from_torch()
    failing, sibling = world.split(0), world.split(0)
    time_out(failing)
    assert world.all_reduce(1) == sibling.all_reduce(1) == world.size
    time_out(world)
    assert treecomm.from_torch().all_reduce(1) == sibling.split(0).all_reduce(1) == world.size


def from_torch_replaces_a_closed_communicator():
    group = dist.new_group()
    trace = treecomm.Trace()
    comm = treecomm.from_torch(group, timeout=77, staging_bytes=8192, trace=trace)
    for close in time_out, treecomm.Communicator.abort:
        close(comm)
        old, comm = comm, treecomm.from_torch(group)
        assert old.closed and comm.all_gather(comm.rank) == list(range(comm.size))
        assert comm.timeout == 77
        assert treecomm.from_torch(group, staging_bytes=8192, trace=trace) is comm
        assert_torch_works(group)


def from_torch_follows_only_a_timeout_that_was_raised():
    for minutes, seconds in (120, 7200), (30, 600), (1, 600):
        group = dist.new_group(timeout=datetime.timedelta(minutes=minutes))
        assert treecomm.from_torch(group).timeout == seconds
    assert treecomm.from_torch(dist.new_group()).timeout == 600


def ranks_meet_after_one_has_tried_alone():
    group = dist.new_group()
    if dist.get_rank() == 0:
        with pytest.raises(treecomm.Error, match="rank 1 has not come") as raised:
            treecomm.from_torch(group, timeout=0.5)
        assert raised.value.code == "DEADLINE_EXCEEDED"
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            treecomm.from_torch(group)
    dist.barrier()
    assert treecomm.from_torch(group).all_reduce(1) == dist.get_world_size()


def two_threads_split_and_call():
    world = treecomm.from_torch()

    def run(comm, value):
        return [comm.split(0).all_reduce(value + i) for i in range(10)]

    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(run, [world, world.split(0)], [0, 100]))
    assert results == [[world.size * (value + i) for i in range(10)] for value in (0, 100)]


def a_dropped_communicator_gives_its_sockets_back():
    world = treecomm.from_torch()
    gc.collect()
    world.barrier()
    before = len(os.listdir("/dev/fd"))
    for _ in range(10):
        world.split(0)
    assert len(os.listdir("/dev/fd")) <= before


def a_forked_child_cannot_harm_a_communicator():
    comm = treecomm.from_torch().split(0)
    comm.barrier(async_op=True).wait()
    child = os.fork()
    if child == 0:
        signal.alarm(20)
        with pytest.raises(treecomm.Error, match="was forked"):
            comm.barrier(async_op=True).wait()
        with pytest.raises(treecomm.Error, match="was forked"):
            comm.barrier()
        del comm
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert comm.all_reduce(1, timeout=20) == comm.size


CHECKS = [
    a_failure_closes_nothing_else,
    from_torch_replaces_a_closed_communicator,
    from_torch_follows_only_a_timeout_that_was_raised,
    ranks_meet_after_one_has_tried_alone,
    two_threads_split_and_call,
    a_dropped_communicator_gives_its_sockets_back,
    a_forked_child_cannot_harm_a_communicator,
]


@pytest.mark.parametrize("backend", ["shm", "gloo"])
def test_connections(backend):
    output = launch(backend, 3, [__file__])
    assert all(output.count(f"passed {check.__name__}") == 3 for check in CHECKS)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for check in CHECKS:
        check()
        print("passed", check.__name__, flush=True)
    dist.barrier()
