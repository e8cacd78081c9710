"""Turns measurements into ratios and Markdown."""

import statistics
from collections.abc import Iterable
from typing import Any

DEFAULT = "`from_torch()`"
ON_GLOO = "With `shared_memory=False`"
ON_MPI = "`from_mpi()`"


def compare(workloads: dict[str, Any]) -> dict[str, Any]:
    """Each of treecomm's transports against the fastest recipe or peer of each workload."""
    fastest: dict[str, str] = {}
    speedups: dict[str, dict[str, float]] = {}
    slower: dict[str, list[str]] = {}
    for name, times in workloads.items():
        ours = [label for label in (DEFAULT, ON_GLOO, ON_MPI) if label in times]
        _, fastest[name] = min((t["median"], who) for who, t in times.items() if who not in ours)
        best = times[fastest[name]]
        for label in ours:
            speedups.setdefault(label, {})[name] = best["median"] / times[label]["median"]
            slower.setdefault(label, [])
            if times[label]["q1"] > best["q3"]:
                slower[label].append(name)
    means = {label: statistics.geometric_mean(by.values()) for label, by in speedups.items()}
    return {"fastest": fastest, "speedups": speedups, "means": means, "slower": slower}


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _micros(time: dict[str, float]) -> str:
    return f"{time['median'] * 1e6:,.0f}"


def _workloads(workloads: dict[str, Any], ratios: dict[str, Any]) -> list[str]:
    header = ["Workload", "Fastest recipe or peer", "Its time"]
    last = ["**Geometric mean**", "", ""]
    for label, mean in ratios["means"].items():
        header += [label, "Speed-up"]
        last += ["", f"**{mean:.2f}x**"]
    rows = []
    for name, times in workloads.items():
        best = ratios["fastest"][name]
        rows.append([f"`{name}`", best, _micros(times[best])])
        for label, speedups in ratios["speedups"].items():
            rows[-1] += [_micros(times[label]), f"{speedups[name]:.2f}x"]
    slower = "; ".join(
        f"{label}: {', '.join(names) or 'none'}" for label, names in ratios["slower"].items()
    )
    baselines = [
        [f"`{name}`", "; ".join(f"{k}: {_micros(t)}" for k, t in times.items() if k not in header)]
        for name, times in workloads.items()
    ]
    return [
        "Median microseconds a call, on the slowest rank. Recipes and peers run on Gloo. "
        "`from_torch()` uses shared memory on the same group."
        + ("" if ON_MPI in ratios["means"] else " MPI was not measured."),
        _table(header, [*rows, last]),
        f"Slower beyond noise, that is, with no overlap of the middle halves of samples: {slower}.",
        _table(["Workload", "Every recipe and peer"], baselines),
    ]


def _packing(packing: dict[str, Any]) -> list[str]:
    rows = []
    for name, row in packing.items():
        ours, *others = (
            row["bytes"] / row["times"][who]["median"] / 1e9
            for who in ("treecomm", "contiguous", "copy_")
        )
        rows.append([name, f"`{row['shape']}`", f"{ours:.2f}"])
        for rate in others:
            rows[-1] += [f"{rate:.2f}", f"{ours / rate:.2f}x"]
    header = ["Leaf", "Shape", "treecomm", "`contiguous`", "Speed-up", "`copy_`", "Speed-up"]
    return [
        "Packing on one thread, in GB/s of result. `copy_` writes to a tensor that it reuses.",
        _table(header, rows),
    ]


def _overheads(overheads: dict[str, Any]) -> list[str]:
    rows = []
    for name, times in overheads.items():
        ours, unbind = (times[who]["median"] * 1e6 for who in ("treecomm", "unbind"))
        rows.append([f"`{name}`", f"{ours:.1f}", f"{unbind:.1f}", f"{ours / unbind:.2f}"])
    return [
        "Microseconds for a small tree, and for `unbind` to make as many tensors.",
        _table(["Workload", DEFAULT, "`unbind`", "Ratio"], rows),
    ]


def markdown(results: dict[str, Any]) -> str:
    versions = results["versions"].items()
    found = ", ".join(f"{name} {version}" for name, version in versions if version)
    parts = [f"{results['ranks']} ranks on {results['machine']}; {found}."]
    if missing := [name for name, version in versions if not version]:
        parts.append(f"**Not installed, and so not compared: {', '.join(missing)}.**")
    if results["shrink"] != 1:
        parts.append(f"**Large dims were divided by {results['shrink']}: this is only a check.**")
    if results["workloads"]:
        parts += _workloads(results["workloads"], results["ratios"])
    if results["overheads"]:
        parts += _overheads(results["overheads"])
    if results["packing"]:
        parts += _packing(results["packing"])
    return "\n\n".join(parts) + "\n"
