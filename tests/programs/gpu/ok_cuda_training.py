"""Healthy: a silent loop that spends nearly all its time waiting for the GPU."""

import time

import torch

weights = torch.randn(8192, 8192, device="cuda")
deadline = time.monotonic() + 15
while time.monotonic() < deadline:
    for _ in range(20):
        product = weights @ weights
    torch.cuda.synchronize()
