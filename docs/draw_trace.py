"""Draws trace.svg from a simulation, in real time, in which one rank is late.

PYTHONPATH=python python docs/draw_trace.py >docs/trace.svg
"""

import json
import time

import torch
import treecomm

RANKS = 3
LEFT, TOP, WIDTH, ROW = 60, 34, 680, 46
COLOURS = {"agree": "#f4b860", "move": "#8fbcdf"}
KERNELS = "#9fd3a5"
WEIGHTS = {"w": torch.ones(4 << 20)}


def step(comm: treecomm.Communicator) -> None:
    comm.broadcast(WEIGHTS if comm.rank == 0 else None)
    if comm.rank == 2:
        time.sleep(0.03)
    comm.all_reduce(WEIGHTS, "mean")


def label(x: float, y: float, text: str, anchor: str = "middle") -> None:
    print(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>')


def main() -> None:
    trace = treecomm.Trace()
    treecomm.simulate(RANKS, step, trace=trace)
    spans = [event for event in json.loads(trace.to_json())["traceEvents"] if event["ph"] == "X"]
    start = min(span["ts"] for span in spans)
    end = max(span["ts"] + span["dur"] for span in spans) - start
    bottom = TOP + RANKS * ROW

    size = f'width="{LEFT + WIDTH + 20}" height="{bottom + 22}"'
    font = 'font-family="sans-serif" font-size="12"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>')
    print(f'<rect {size} fill="white"/>')
    label(LEFT, 20, "Calls and their phases. Rank 2 sleeps for 30 ms between the two.", "start")
    for rank in range(RANKS):
        label(8, TOP + rank * ROW + 23, f"rank {rank}", "start")
    for tick in range(0, int(end), 20_000):
        label(LEFT + tick / end * WIDTH, bottom + 10, f"{tick // 1000} ms")
    for span in spans:
        name, is_call = span["name"], span["name"][0].isupper()
        x, width = LEFT + (span["ts"] - start) / end * WIDTH, span["dur"] / end * WIDTH
        y = TOP + span["tid"] * ROW + (0 if is_call else 19)
        fill = "#e3e3e3" if is_call else COLOURS.get(name, KERNELS)
        print(
            f'<rect x="{x:.1f}" y="{y}" width="{max(width - 1, 1):.1f}" height="18" fill="{fill}"/>'
        )
        if width > 7 * len(name):
            label(x + width / 2, y + 13, name)
    print("</svg>")


if __name__ == "__main__":
    main()
