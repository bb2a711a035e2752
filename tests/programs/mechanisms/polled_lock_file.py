"""A loop waits to create a lock file that an earlier run left behind."""

import os
import tempfile
import time


def take(path):
    while True:
        try:
            return os.open(path, os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            time.sleep(0.1)


lock_path = os.path.join(tempfile.mkdtemp(), "build.lock")
os.close(take(lock_path))
take(lock_path)
