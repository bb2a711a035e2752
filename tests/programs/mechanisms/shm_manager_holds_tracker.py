"""With the file_system strategy, torch_shm_manager inherits the resource tracker's pipe from a spawned worker."""

import atexit
from multiprocessing import resource_tracker

import torch
from torch.utils.data import DataLoader


def share_by_file(worker):
    torch.multiprocessing.set_sharing_strategy("file_system")


if __name__ == "__main__":
    if not hasattr(resource_tracker.ResourceTracker, "__del__"):
        # Before Python 3.12.10 nothing stops the tracker at exit, so do what its finaliser does there.
        atexit.register(resource_tracker._resource_tracker._stop)
    share_by_file(None)
    rows = [1.0, 2.0, 3.0]
    print(len(list(DataLoader(rows, num_workers=1, multiprocessing_context="spawn", worker_init_fn=share_by_file))))
