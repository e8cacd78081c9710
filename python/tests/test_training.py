"""The examples, and the Python snippets of the pages on PyTorch."""

import contextlib
import io
import re
import runpy
from pathlib import Path

import torch
import treecomm
from processes import launch, run

ROOT = Path(__file__).resolve().parents[2]
TRAINING = str(ROOT / "examples/train_ulysses.py")


def assert_trained(output):
    rows = re.findall(r"^ *\d+ +([\d.]+) +([\d.]+) +([\d.]+)$", output, re.MULTILINE)
    accuracy, together, alone = torch.tensor([[float(x) for x in row] for row in rows]).T
    assert len(rows) == 20
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=0)
    assert together[-1] < together[0] / 2
    assert accuracy[0] < accuracy[-1] <= 1


def test_quickstart(capsys):
    path = ROOT / "examples/quickstart.py"
    runpy.run_path(str(path))
    (promised,) = re.findall(r"print\(.*\)  # (.*)", path.read_text())
    assert capsys.readouterr().out == promised + "\n"
    assert f"```python\n{path.read_text()}```" in (ROOT / "README.md").read_text()


def test_training_matches_one_process_on_simulated_ranks(capsys):
    runpy.run_path(TRAINING, run_name="__main__")
    assert_trained(capsys.readouterr().out)


def test_training_with_kv_heads_that_pairs_of_ranks_share(capsys):
    torch.manual_seed(0)
    example = runpy.run_path(TRAINING)
    models = [example["Transformer"]() for _ in range(4)]
    treecomm.simulate(4, lambda comm: example["run"](comm, models[comm.rank]))
    assert_trained(capsys.readouterr().out)


def run_snippets(page):
    """Runs them as one program, with the page's own line numbers."""
    lines, inside = [], False
    for line in (ROOT / page).read_text().splitlines():
        inside &= line != "```"
        lines.append(line if inside else "")
        inside |= line == "```python"
    assert any("assert" in line for line in lines)
    exec(compile("\n".join(lines), page, "exec"), {})


def run_snippets_and_train(comm):
    run_snippets("docs/migrating.md")
    run_snippets("docs/gradients.md")
    run_snippets("docs/batches.md")
    run_snippets("docs/metrics.md")
    run_snippets("docs/resharding.md")
    run_snippets("docs/sequences.md")
    run_snippets("docs/values.md")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(TRAINING, run_name="__main__")
    return output.getvalue()


def test_snippets_and_training_on_gloo():
    assert_trained(run("shm", 2, run_snippets_and_train)[0])


def test_the_ddp_hook_equals_ddp():
    assert "The weights equal DDP's" in launch("shm", 2, [ROOT / "examples/ddp_hook.py"])


def test_evaluation_equals_one_process():
    for ranks in 2, 3:
        assert "equal those of one process" in launch("shm", ranks, [ROOT / "examples/evaluate.py"])
