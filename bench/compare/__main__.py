"""Starts the ranks, on loopback, and writes their measurements as Markdown, JSON and SVG."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import chart, report

_RANKS = 2


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/compare/run", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="the directory for compare.{md,json,svg}")
    add("--workloads", type=lambda text: text.split(","), help="names, and 'packing'; default: all")
    add("--seconds", type=float, default=4.5, help="for each workload's samples; default: 4.5")
    add("--turns", type=int, default=9, help="how often contenders take turns; default: 9")
    add("--shrink", type=int, default=1, help="divides the large dims")
    add("--smoke", action="store_true", help="check every result, on small trees and few samples")
    add("--mpiexec", default="mpiexec", help="the launcher; default: the one on PATH")
    add("--no-mpi", action="store_true", help="measure on Gloo alone")
    add("--scratch", type=Path, help=argparse.SUPPRESS)  # Given to the ranks.
    options = parser.parse_args()
    if options.smoke:
        options.seconds, options.turns, options.shrink = 0, 2, 32
    if options.turns < 2 or options.shrink < 1:
        parser.error("--turns must be at least 2, and --shrink at least 1")
    return options


def _start(mpiexec: str | None, scratch: str) -> list[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", __package__, *sys.argv[1:], "--scratch", scratch]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    if mpiexec is None:
        return [
            subprocess.Popen([*command, "--no-mpi"], env={**env, "RANK": str(rank)})
            for rank in range(_RANKS)
        ]
    env.update(UCX_TLS="self,sm", FI_PROVIDER="shm")
    if sys.platform == "darwin":  # libfabric has shared memory on Linux only.
        env.update(FI_PROVIDER="tcp", FI_TCP_IFACE="lo0")
    if b"HYDRA" in subprocess.run([mpiexec, "--version"], capture_output=True).stdout:
        flags = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", loopback]
    else:
        flags = []
        env.update(OMPI_MCA_btl="^tcp", OMPI_MCA_oob_tcp_if_include=loopback)
    return [subprocess.Popen([mpiexec, *flags, "-n", str(_RANKS), *command], env=env)]


def _succeed(processes: list[subprocess.Popen[bytes]]) -> bool:
    """Waits for all, or ends the rest when one fails."""
    try:
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.2)
        return not any(codes)
    finally:
        for process in processes:
            process.terminate()
            process.wait()


def main() -> None:
    options = _parse()
    if options.scratch:
        from .rank import run_rank  # Only ranks pay for importing PyTorch.

        run_rank(options, _RANKS)
        return

    mpiexec = None if options.no_mpi else shutil.which(options.mpiexec)
    if mpiexec is None and not options.no_mpi:
        print(f"There is no {options.mpiexec}, so MPI is not measured.", file=sys.stderr)
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        if not _succeed(_start(mpiexec, scratch)):
            sys.exit("A rank failed, so nothing was written.")
        results = json.loads(Path(scratch, "results.json").read_text())

    results["ratios"] = report.compare(results["workloads"])
    files = {"json": json.dumps(results, indent=1) + "\n", "md": report.markdown(results)}
    if results["workloads"]:
        files["svg"] = chart.svg(results["ratios"])
    for suffix, text in files.items():
        (options.out / f"compare.{suffix}").write_text(text)
    print(files["md"], end="")


if __name__ == "__main__":
    main()
