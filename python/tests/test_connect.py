"""`connect` and `from_store`: ranks as threads, and then as two jobs that are launched apart."""

import ctypes
import gc
import os
import signal
import socket
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import treecomm
from processes import ENVIRONMENT, fork, free_address, run_all, wait_for_all

STAND_IN = Path(__file__).with_name("libnccl_stand_in.so")


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", ENVIRONMENT["GLOO_SOCKET_IFNAME"])
    monkeypatch.delenv("TREECOMM_SHM", raising=False)


@pytest.fixture(params=["connect", "from_store"])
def meet(request):
    place = free_address() if request.param == "connect" else dist.HashStore()
    return lambda *arguments, **options: getattr(treecomm, request.param)(
        place, *arguments, **{"timeout": 60} | options
    )


def together(fn, arguments):
    """Each thread's result, or its `treecomm.Error`."""

    def run(argument):
        try:
            return fn(argument)
        except treecomm.Error as error:
            return error

    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(run, arguments))


def assert_work(comms):
    ranks = list(range(len(comms)))
    assert together(lambda comm: comm.all_gather(comm.rank), comms) == [ranks] * len(comms)


def assert_errors(errors, code, words):
    assert [(error.code, words in str(error)) for error in errors] == [(code, True)] * len(errors)


def is_listening(address, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, int(address.rpartition(":")[2]))) == 0


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_ranks_come_in_any_order(meet, order):
    def come(rank):
        time.sleep(0.1 * order.index(rank))
        return meet(rank, 3)

    comms = together(come, range(3))
    assert_work(comms)
    assert (comms[1].backend, comms[1].device, comms[1].timeout) == ("gloo", "cpu", 60)
    assert comms[1].neighbours == ([0, 2] if sys.platform == "linux" else [])
    assert not dist.is_initialized()


def test_options_and_one_rank(meet):
    trace = treecomm.Trace()
    comms = together(lambda rank: meet(rank, 2, shared_memory=False, trace=trace), range(2))
    assert_work(comms)
    assert comms[0].neighbours == [] and "AllGather" in trace.to_json()
    assert meet(0, 1, "cpu", timeout=float("inf")).all_reduce(5) == 5


def test_conflicts_are_errors_on_all_and_ranks_then_meet(meet):
    errors = together(lambda rank: meet(rank, 3), [0, 1, 1])
    assert_errors(errors, "FAILED_PRECONDITION", "rank 1 was taken twice")
    errors = together(lambda rank: meet(rank, 2 + rank), [0, 1])
    assert_errors(errors, "FAILED_PRECONDITION", "size: rank 0 gave 2, and rank 1 gave 3")
    assert_work(together(lambda rank: meet(rank, 2), range(2)))


def test_rank_0_taken_twice():
    store = dist.HashStore()
    errors = together(lambda rank: treecomm.from_store(store, rank, 2, timeout=60), [0, 0])
    assert_errors(errors, "FAILED_PRECONDITION", "rank 0 was taken twice")
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(treecomm.Error, match="cannot listen on 127.0.0.1.*taken twice"),
    ):
        treecomm.connect(f"127.0.0.1:{taken.getsockname()[1]}", 0, 2)


def test_ranks_that_never_come_are_named(meet):
    with pytest.raises(treecomm.Error, match="within 0.1s: rank 0 has not come") as raised:
        meet(1, 2, timeout=0.1)
    assert raised.value.code == "DEADLINE_EXCEEDED"
    with pytest.raises(treecomm.Error, match="within 0.1s: ranks 1, 2, .* 16 and 3 more have not"):
        meet(0, 20, timeout=0.1)
    errors = together(lambda rank: meet(rank, 4, timeout=60 if rank else 2), [0, 2])
    assert_errors(errors, "DEADLINE_EXCEEDED", "within 2s: ranks 1, 3 have not come")


def test_a_rank_that_comes_after_all_have_met(meet):
    comms = together(lambda rank: meet(rank, 2), range(2))
    with pytest.raises(treecomm.Error, match="either rank 1 was taken twice"):
        meet(1, 2, timeout=0.1)
    assert_work(comms)


def dial_a_server_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(treecomm.Error, match="does not answer") as raised:
            treecomm.connect(address, 1, 2, timeout=0.1)
        assert raised.value.code == "DEADLINE_EXCEEDED"
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            treecomm.connect(address, 1, 2, timeout=float("inf"))
        mute.detach()  # It stays mute while Python exits.


def test_a_server_that_never_answers_does_not_outlast_the_timeout_or_ctrl_c():
    code = "import test_connect as t; t.dial_a_server_that_never_answers()"
    run_all([([sys.executable, "-c", code], {})])


def test_a_rank_that_gave_up_may_come_again(meet):
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(meet, 0, 3)
        with pytest.raises(treecomm.Error, match="has not come"):
            meet(1, 3, timeout=0.3)
        others = together(lambda rank: meet(rank, 3), [1, 2])
        assert_work([first.result(), *others])


def test_ranks_meet_again_beside_open_and_closed_communicators(meet):
    first = together(lambda rank: meet(rank, 2, shared_memory=False), range(2))
    second = together(lambda rank: meet(rank, 3), range(3))
    second[0].abort()
    assert_work(together(lambda rank: meet(rank, 2), range(2)))
    assert_work(together(lambda comm: comm.split(0), first))


def test_rank_0_listens_on_that_address_alone_while_it_has_a_communicator():
    address = free_address()
    comms = together(lambda r: treecomm.connect(address, r, 2, shared_memory=False), range(2))
    assert is_listening(address)
    if sys.platform == "linux":  # There all of 127/8 is loopback.
        assert not is_listening(address, "127.0.0.2")
    for _ in range(2):  # A split outlives its parent, and needs the store for its own.
        comms = together(lambda comm: comm.split(0), comms)
        gc.collect()
    assert_work(comms)
    del comms
    treecomm.simulate(1, lambda comm: comm.barrier())  # A call finishes what threads have dropped.
    assert not is_listening(address)


def test_a_rank_that_reached_a_store_that_then_ends_tries_again():
    address = free_address()
    old = treecomm.connect(address, 0, 1)
    with ThreadPoolExecutor(1) as thread:
        early = thread.submit(treecomm.connect, address, 1, 2, timeout=60)
        time.sleep(0.2)
        del old
        assert_work([treecomm.connect(address, 0, 2, timeout=60), early.result()])


def fork_beside_a_store():
    """As a DataLoader does. The child outlives the communicator, and then exits in full."""
    address, (read, write) = free_address(), os.pipe()
    comm, (has_started, starts) = treecomm.connect(address, 0, 1), os.pipe()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os.write(starts, b"1")
        os.read(read, 1)
        return
    os.read(has_started, 1)
    del comm
    try:
        assert treecomm.connect(address, 0, 1).all_reduce(1) == 1
    finally:
        os.write(write, b"1")
    assert os.waitpid(child, 0)[1] == 0


def test_a_forked_child_does_not_keep_the_port():
    run_all([([sys.executable, "-c", "import test_connect as t; t.fork_beside_a_store()"], {})])


def test_bad_arguments():
    address = free_address()
    mistakes = [
        (("127.0.0.1", 0, 1), 'must be "host:port"'),
        ((address.removeprefix("127.0.0.1"), 0, 1), 'must be "host:port"'),
        ((f"tcp://{address}", 0, 1), 'must be "host:port"'),
        (("127.0.0.1:0", 0, 1), 'must be "host:port"'),
        ((address, 2, 2), "rank is 2, but must be from 0 to 1"),
        ((address, 0, 1, "tpu"), "device is 'tpu'"),
    ]
    for arguments, words in mistakes:
        with pytest.raises(treecomm.Error, match=words) as raised:
            treecomm.connect(*arguments)
        assert raised.value.code == "INVALID_ARGUMENT"


def on_the_stand_in():
    """Needs a process of its own."""
    from treecomm import _backends, _torch_backends

    gpus = ctypes.CDLL(STAND_IN)
    gpus.TreecommStandInStream.restype = gpus.TreecommStandInAllocate.restype = ctypes.c_void_p
    gpus.TreecommStandInAllocate.argtypes = ctypes.c_int64, ctypes.c_void_p
    mine, address = threading.local(), free_address()

    def empty(gpu, size):
        start = gpus.TreecommStandInAllocate(size, mine.stream)
        return torch.frombuffer((ctypes.c_byte * size).from_address(start), dtype=torch.uint8)

    torch.cuda.current_device = lambda: 0
    torch.cuda.current_stream = lambda gpu: types.SimpleNamespace(cuda_stream=mine.stream)
    _torch_backends._empty, _backends._plugin = empty, lambda backend: str(STAND_IN)

    def run(rank):
        mine.stream = gpus.TreecommStandInStream(rank)
        comm = treecomm.connect(address, rank, 2, ["cuda", torch.device("cuda:1")][rank], 60)
        total = comm.split(0).all_reduce(rank + 1)
        comm.synchronize()
        return comm.backend, comm.device, total

    errors = together(lambda r: treecomm.connect(address, r, 2, ["cuda", "cpu"][r], 60), range(2))
    assert_errors(errors, "FAILED_PRECONDITION", "rank 0 gave 'cuda', and rank 1 gave 'cpu'")
    assert together(run, range(2)) == [("nccl", "cuda:0", 3), ("nccl", "cuda:1", 3)]
    assert gpus.TreecommStandInIsSound()


def test_cuda_gives_nccl_on_the_stand_in():
    if not STAND_IN.exists():
        pytest.skip("tools/python/develop builds the stand-in")
    run_all([([sys.executable, "-c", "import test_connect; test_connect.on_the_stand_in()"], {})])


ROWS, COLUMNS = 4096, 4096  # More than fits between two ranks, so the trainers cannot finish.
# The server's rank, and whether ranks share memory.
SCENARIOS = [(2, True), (0, True), (2, False), (0, False)]


def weights():
    return torch.randn(ROWS, COLUMNS, generator=torch.Generator().manual_seed(0))


def join(address, rank, shared_memory):
    options = {"timeout": 120, "staging_bytes": 1 << 18, "shared_memory": shared_memory}
    return treecomm.connect(address, rank, 3, **options)


def train(rank, folder, addresses):
    dist.init_process_group("gloo", Path(folder, "store").as_uri(), rank=rank, world_size=2)
    have = {"w": treecomm.Part(weights().chunk(2)[rank], (rank * ROWS // 2, 0), (ROWS, COLUMNS))}
    for address, (server, shared_memory) in zip(addresses, SCENARIOS, strict=True):
        old = join(address, rank + (server == 0), shared_memory)
        with pytest.raises(treecomm.Error, match=f"rank {server} (has ended|failed)") as raised:
            old.transfer(have, cast=True)
        seconds = time.time() - float(Path(folder, address).read_text())
        print(f"an error {seconds:.3f}s after the kill", flush=True)
        assert raised.value.code == "ABORTED" and old.closed
        assert seconds < 60, "only the deadline ended the call"
        total = torch.ones(1)
        dist.all_reduce(total)
        assert total == 2 == treecomm.from_torch().all_reduce(1)
        comm = join(address, old.rank, shared_memory)
        comm.transfer(have, cast=True)
        comm.barrier()


def serve(folder, address, rank, shared_memory, fate):
    def progress(done, total):
        if fate == "killed in the transfer" and 0 < done < total:
            Path(folder, address).write_text(str(time.time()))
            os.kill(os.getpid(), signal.SIGKILL)

    if fate == "killed while it waits":
        from treecomm import _rendezvous

        _rendezvous._Ticket._beat = lambda ticket: os.kill(os.getpid(), signal.SIGKILL)
    comm = join(address, rank, shared_memory)
    want = {"w": torch.zeros(ROWS, COLUMNS, dtype=torch.bfloat16)}
    comm.transfer(want=want, cast=True, progress=progress)
    assert torch.equal(want["w"], weights().bfloat16())
    comm.barrier()


def run_trainers(folder, *addresses):
    wait_for_all([fork(train, rank, folder, addresses) for rank in range(2)])


def run_servers(folder, *addresses):
    for address, (rank, shared_memory) in zip(addresses, SCENARIOS, strict=True):
        fates = ["killed in the transfer"] + ["killed while it waits"] * shared_memory + ["served"]
        for fate in fates:
            server = fork(serve, folder, address, rank, shared_memory, fate)
            wait_for_all([server], 0 if fate == "served" else -signal.SIGKILL)
        print("served", flush=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_new_server_takes_the_place_of_one_killed_in_a_transfer(tmp_path):
    addresses = [free_address() for _ in SCENARIOS]
    jobs = [[sys.executable, __file__, job, tmp_path, *addresses] for job in ("train", "serve")]
    output = run_all([(job, {}) for job in jobs])
    print(output)
    assert output.count("after the kill") == 2 * output.count("served") == 2 * len(SCENARIOS)


if __name__ == "__main__":
    {"train": run_trainers, "serve": run_servers}[sys.argv[1]](*sys.argv[2:])
