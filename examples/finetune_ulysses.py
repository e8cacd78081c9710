"""Fine-tunes SmolLM2 on packed text, with each sequence split over the ranks.

    torchrun --nproc-per-node 2 examples/finetune_ulysses.py --compare

The text is treecomm's manual. Its paragraphs are packed end to end, and none sees another. With
--compare, rank 0 then trains the same model alone, and checks that the losses are the same.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import treecomm
import treecomm.transformers
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorWithFlattening

MANUAL = Path(__file__).resolve().parents[1] / "docs"
Batch = dict[str, torch.Tensor]


def packed_batches(options: argparse.Namespace) -> list[Batch]:
    """Sequences of `options.length` tokens. The last paragraph of each is cut to fit."""
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    collate = DataCollatorWithFlattening()  # Positions start again with each document.
    text = "\n\n".join(page.read_text("utf-8") for page in sorted(options.text.glob("*.md")))
    batches: list[Batch] = []
    documents, room = [], options.length
    for paragraph in filter(str.strip, text.split("\n\n")):
        ids = [*tokenizer.encode(paragraph, add_special_tokens=False), tokenizer.eos_token_id]
        documents.append({"input_ids": ids[:room]})
        room -= len(ids)
        if room <= 0:
            batches.append(collate(documents))
            documents, room = [], options.length
        if len(batches) == options.steps:
            return batches
    raise SystemExit(f"{options.text} has text for only {len(batches)} steps")


def load_model(options: argparse.Namespace, device: torch.device) -> Any:
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    return model.to(device).train()


def train(model: Any, batches: list[Batch], rate: float, device: torch.device) -> list[float]:
    """The same loop serves the ranks and the single process."""
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=rate), []
    for batch in batches:
        # With a cache, a single process would let the documents see each other.
        loss = model(**{name: x.to(device) for name, x in batch.items()}, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=MANUAL, help="a folder of .md files")
    parser.add_argument("--length", type=int, default=512, help="tokens in a sequence")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rate", type=float, default=5e-5, help="the learning rate")
    parser.add_argument("--compare", action="store_true", help="also train in one process")
    parser.add_argument("--save", type=Path, help="a folder for the trained model")
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    comm = treecomm.from_torch(device=device.type)
    batches = packed_batches(options)  # Every rank has every batch, whole.

    model = load_model(options, device)
    treecomm.transformers.enable_ulysses(model, comm)
    losses = train(DistributedDataParallel(model), batches, options.rate, device)
    if comm.rank != 0:
        return
    if options.save:
        model.save_pretrained(options.save)

    columns = {f"loss on {comm.size} ranks": losses}
    if options.compare:
        alone = train(load_model(options, device), batches, options.rate, device)
        columns["in one process"] = alone
    print("step", *(f"{title:>16}" for title in columns))
    for step, row in enumerate(zip(*columns.values(), strict=True)):
        print(f"{step:4}", *(f"{loss:16.6f}" for loss in row))
    if options.compare:
        torch.testing.assert_close(losses, alone, rtol=1e-3, atol=0)
        print("The losses match.")


if __name__ == "__main__":
    main()
