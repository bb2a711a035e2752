"""Gloo ranks that go wrong in the way that the argument names."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

fault, rank = sys.argv[1], int(os.environ["RANK"])
if fault == "absent" and rank == 1:
    time.sleep(600)
dist.init_process_group("gloo", timeout=timedelta(seconds=20))
if rank == 0:
    dist.all_reduce(torch.ones(4))
elif fault == "late":
    time.sleep(600)
else:
    dist.barrier()
