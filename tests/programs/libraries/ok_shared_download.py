"""Three joblib workers need one file: the first fetches it under a lock and the others wait."""

import tempfile
import threading
import time
from pathlib import Path

from filelock import FileLock
from joblib import Parallel, delayed


def fetch_blocks():
    for block in range(26):
        time.sleep(0.5)
        yield bytes([block]) * 65536


def ensure_vocabulary(folder):
    path = folder / "vocabulary.bin"
    with FileLock(folder / "vocabulary.lock"):
        if not path.exists():
            path.write_bytes(b"".join(fetch_blocks()))
    return path


def count_token(folder, token):
    return ensure_vocabulary(folder).read_bytes().count(token)


def note_time(marks):
    while True:
        time.sleep(2)
        marks.append(time.time())


def main():
    threading.Thread(target=note_time, args=([],), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        print(Parallel(n_jobs=3)(delayed(count_token)(Path(folder), token) for token in range(3)))


if __name__ == "__main__":
    main()
