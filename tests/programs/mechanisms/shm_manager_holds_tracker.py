"""With the file_system strategy, torch_shm_manager inherits the resource tracker's pipe from a spawned worker."""

from multiprocessing import resource_tracker

import torch
from torch.utils.data import DataLoader, TensorDataset


def share_by_file(worker):
    torch.multiprocessing.set_sharing_strategy("file_system")


if __name__ == "__main__":
    # Gives an older Python the finaliser that 3.12.10 has.
    if not hasattr(resource_tracker.ResourceTracker, "__del__"):
        resource_tracker.ResourceTracker.__del__ = resource_tracker.ResourceTracker._stop
    share_by_file(None)
    rows = TensorDataset(torch.ones(4, 2))
    print(len(list(DataLoader(rows, num_workers=1, multiprocessing_context="spawn", worker_init_fn=share_by_file))))
