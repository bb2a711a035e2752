"""Rebuild a folder of features that several jobs share."""

import tempfile
import threading
import time
from pathlib import Path

from filelock import FileLock
from joblib import Parallel, delayed


def save_feature(folder, name):
    values = [len(name) * n for n in range(1000)]
    with FileLock(folder / "store.lock"):
        (folder / f"{name}.txt").write_text(repr(values))
    return name


class Store:
    def __init__(self, folder):
        self.folder = folder
        self.files = 0

    def rebuild(self, names):
        with FileLock(self.folder / "store.lock"):
            for old in self.folder.glob("*.txt"):
                old.unlink()
            return Parallel(n_jobs=2)(delayed(save_feature)(self.folder, name) for name in names)

    def measure_usage(self):
        while True:
            self.files = len(list(self.folder.glob("*.txt")))
            time.sleep(2)


def main():
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        threading.Thread(target=store.measure_usage, daemon=True).start()
        print(store.rebuild(["age", "tenure", "spend", "visits"]))


if __name__ == "__main__":
    main()
