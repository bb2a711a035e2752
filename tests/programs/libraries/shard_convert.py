"""Convert shards in child processes, giving up on any that takes too long."""

import multiprocessing
import threading
import time

from tqdm import tqdm


def repair(shard):
    time.sleep(30 if shard == "b" else 0.05)
    return f"shard {shard}: repaired"


def convert_shard(shard):
    with tqdm.external_write_mode():
        print(repair(shard), flush=True)


class Converter:
    def __init__(self, shards):
        self.shards = shards
        self.skipped = []
        self.elapsed = 0

    def convert_all(self):
        for shard in self.shards:
            child = multiprocessing.get_context("fork").Process(target=convert_shard, args=(shard,))
            child.start()
            child.join(1.5)
            if child.is_alive():
                child.terminate()
                child.join()
                self.skipped.append(shard)

    def list_skipped(self):
        for shard in self.skipped:
            tqdm.write(f"shard {shard}: skipped")

    def time_run(self):
        while True:
            time.sleep(1)
            self.elapsed += 1


def main():
    tqdm.write("converting")
    converter = Converter("ab")
    threading.Thread(target=converter.time_run, daemon=True).start()
    converter.convert_all()
    converter.list_skipped()


if __name__ == "__main__":
    main()
