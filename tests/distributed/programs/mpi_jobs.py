"""Small MPI jobs: `mpi_jobs.py JOB`."""

import os
import sys
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, last = world.rank, world.size - 1


def average():
    return world.allreduce(rank)


def finish_epoch():
    world.Barrier()


def save_checkpoint():
    lock = threading.Lock()
    with lock:
        write_shard(lock)


def write_shard(lock):
    with lock:
        pass


def validate(seconds):
    deadline, batches = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        batches += 1


def mismatch():
    average() if rank == last else finish_epoch()


def late_lock():
    if rank == last:
        save_checkpoint()
    average()


def late_sleep():
    if rank == last:
        time.sleep(3600)
    average()


def slow():
    if rank == last:
        validate(float(os.environ["SLOW_S"]))
    average()
    if rank == 0:
        time.sleep(float(os.environ["SLOW_S"]))
    average()


def ring():
    batch = world.recv(source=(rank + 1) % world.size)
    world.send(batch, dest=(rank - 1) % world.size)


def crash():
    if rank == last:
        raise ValueError("a bad batch")
    average()


average()
os.write(1, f"ready {rank} {os.getppid()}\n".encode())
globals()[sys.argv[1]]()
