"""Two NCCL ranks under torchrun. The argument says what rank 1 does: straggle, mismatch, or be slow but healthy."""

import os
import queue
import sys
import time

import torch
import torch.distributed as dist


def next_batch():
    return queue.Queue().get()


def average(gradient):
    dist.all_reduce(gradient)
    return gradient.sum().item()


def share(gradient):
    dist.broadcast(gradient, src=0)
    return gradient.sum().item()


def validate():
    for _ in range(30):
        time.sleep(0.5)


rank = int(os.environ["RANK"])
# NCCL refuses two ranks on one GPU unless it takes them to be on different machines.
os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
gradient = torch.ones(1024, device="cuda")
average(gradient)
if rank == 1:
    {"straggle": next_batch, "mismatch": lambda: share(gradient), "slow": validate}[sys.argv[1]]()
average(gradient)
dist.destroy_process_group()
