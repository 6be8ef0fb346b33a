"""Trains a small network on random data: train.py SECONDS RESULT.

The host's own Python runs this, with the host's PyTorch. RESULT gets what PyTorch knows of the run.
"""

import json
import sys
import time
from pathlib import Path

import torch

WIDTH = 4096
BATCH = 4096


def main() -> None:
    seconds, result = float(sys.argv[1]), Path(sys.argv[2])
    if not torch.cuda.is_available():
        result.write_text(json.dumps({"version": torch.__version__, "has_cuda": False}))
        return
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU())]
    network = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.AdamW(network.parameters())
    inputs = torch.randn(BATCH, WIDTH, device="cuda")

    def train_a_little() -> None:
        for _ in range(5):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(network(inputs), inputs).backward()
            optimizer.step()
        torch.cuda.synchronize()

    # The first steps mostly load kernels.
    train_a_little()
    started = time.monotonic()
    while time.monotonic() - started < seconds:
        train_a_little()
    facts = {
        "version": torch.__version__,
        "has_cuda": True,
        "trained_seconds": time.monotonic() - started,
        "reserved_bytes": torch.cuda.memory_reserved(),
    }
    result.write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
