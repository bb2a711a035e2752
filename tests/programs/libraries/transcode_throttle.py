"""Transcode clips in a process pool, pausing a worker while the machine is too warm."""

import multiprocessing
import os
import signal
import threading
import time
import zlib
from concurrent.futures import ProcessPoolExecutor

from loguru import logger


def transcode(clip):
    size = 0
    for frame in range(60):
        size += len(zlib.compress(bytes([clip, frame]) * 5000))
        time.sleep(0.05)
    return size


class Governor:
    def __init__(self, readings):
        self.readings = readings

    @logger.catch
    def regulate(self):
        time.sleep(1)
        worker = multiprocessing.active_children()[0]
        for reading in self.readings:
            os.kill(worker.pid, signal.SIGSTOP if float(reading) > 80 else signal.SIGCONT)
            time.sleep(0.2)


def tally_energy(totals):
    while True:
        time.sleep(1)
        totals["joules"] += 35


def transcode_all(clips):
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(transcode, clips)
        threading.Thread(target=Governor(["71", "86", "n/a", "64"]).regulate, daemon=True).start()
        threading.Thread(target=tally_energy, args=({"joules": 0},), daemon=True).start()
        return sum(results)


def main():
    logger.remove()
    print(transcode_all(range(2)))


if __name__ == "__main__":
    main()
