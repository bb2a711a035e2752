"""A named pipe is read as if it were a file."""

import os
import tempfile


def load(path):
    with open(path) as file:
        return file.read()


settings = os.path.join(tempfile.mkdtemp(), "settings")
os.mkfifo(settings)
load(settings)
