"""Read a loss back while a kernel that takes minutes is still running."""

import torch


def read_loss(loss):
    return loss.item()


loss = torch.ones(1, device="cuda")
torch.cuda._sleep(200_000_000_000)
read_loss(loss)
