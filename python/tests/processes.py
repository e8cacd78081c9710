"""Runs ranks as processes of this machine, over loopback and shared memory alone."""

import importlib
import multiprocessing.connection
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import treecomm

PACKAGE = Path(treecomm.__file__).parent
LIMIT_SECONDS = 300

ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join([str(PACKAGE.parent), str(Path(__file__).parent)]),
    "PYTHONUNBUFFERED": "",  # Or the words of ranks that print at once would mix.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm" if sys.platform == "linux" else "tcp",
    "FI_TCP_IFACE": "lo0",
}


def serve_store():
    """A store like that of torchrun's agent. By itself it would listen on every interface."""
    import torch
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=torch.__version__ >= (2, 10),  # Older ones may take no socket.
    )


def free_address():
    """For `treecomm.connect`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def mpiexec():
    """The launcher of the MPI that the build finds."""
    caches = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    cache = Path(os.environ.get("TREECOMM_CACHE", Path(caches, "treecomm")))
    home = os.environ.get("MPI_HOME")
    path = f"{home}/bin" if home else os.pathsep.join([os.environ["PATH"], str(cache / "mpi/bin")])
    found = shutil.which("mpiexec", path=path)
    if found is None or not any(PACKAGE.glob("libtreecomm_*mpi*.so")):
        pytest.skip("treecomm was built without MPI")
    if b"HYDRA" not in subprocess.run([found, "--version"], capture_output=True).stdout:
        if not {"near", "far"} <= {name for _, name in socket.if_nameindex()}:
            pytest.skip("Open MPI's launcher listens on every interface: use .ci/in_own_network")
        unbound = ["--oversubscribe", "--bind-to", "none", "--allow-run-as-root"]
        return [found, *unbound, "--mca", "pml", "ob1", "--mca", "btl", "^tcp,openib,uct,ofi"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return [found, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", loopback]


def run_all(commands):
    """Runs pairs of a command and its variables, and returns their output. All must succeed."""
    with tempfile.TemporaryFile("w+") as log:
        processes = [
            subprocess.Popen(
                command,
                env=os.environ | ENVIRONMENT | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            for command, variables in commands
        ]
        deadline = time.monotonic() + LIMIT_SECONDS
        try:
            codes = [None]
            while None in codes and not any(codes) and time.monotonic() < deadline:
                time.sleep(0.05)
                codes = [process.poll() for process in processes]
        finally:
            for process in processes:
                process.terminate()
                process.wait()
        log.seek(0)
        output = log.read()
    if codes != [0] * len(processes):
        pytest.fail(f"The processes ended with {codes}:\n{output}", pytrace=False)
    return output


def fork(fn, *arguments):
    """For a process of `run_all`. It spares each rank its import of PyTorch."""
    process = multiprocessing.get_context("fork").Process(target=fn, args=arguments, daemon=True)
    process.start()
    return process


def wait_for_all(forked, code=0):
    """Each must end with this code. If this process exits first, that ends the rest."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    running = {process.sentinel: process for process in forked}
    while running:
        for process in map(running.pop, multiprocessing.connection.wait(running)):
            process.join()
            assert process.exitcode == code, process.exitcode
    signal.signal(signal.SIGTERM, before)


def job(store, backend, ranks, arguments):
    """For `run_all`: Python with these arguments on each rank, as torchrun would start it."""
    command = [sys.executable, *map(str, arguments)]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": str(ranks),
        "TREECOMM_SHM": "0" if backend == "gloo" else "",
    }
    return [(command, shared | {"RANK": str(r), "LOCAL_RANK": str(r)}) for r in range(ranks)]


def launch(backend, ranks, arguments):
    """Runs Python with these arguments on each rank, as torchrun or mpirun would.

    On "shm" from_torch() has its default, and on "gloo" no shared memory.
    """
    if backend == "mpi":
        return run_all([([*mpiexec(), "-n", str(ranks), sys.executable, *map(str, arguments)], {})])
    store = serve_store()
    return run_all(job(store, backend, ranks, arguments))


def run(backend, ranks, fn, *args):
    """Each rank's `fn(comm, *args)`, for a function of a test module."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(pickle.dumps((fn.__module__, fn.__name__, args)))
        launch(backend, ranks, [__file__, backend, folder])
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(ranks)]


def _main(backend, folder):
    module, name, args = pickle.loads(Path(folder, "job").read_bytes())
    fn = getattr(importlib.import_module(module), name)
    comm = treecomm.from_mpi() if backend == "mpi" else treecomm.from_torch(device="cpu")
    Path(folder, str(comm.rank)).write_bytes(pickle.dumps(fn(comm, *args)))
    # A rank that leaves closes its connections.
    if not comm.closed:
        comm.barrier()


if __name__ == "__main__":
    _main(*sys.argv[1:])
