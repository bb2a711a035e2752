"""A parent holds a record lock while it waits for a child that needs it."""

import fcntl
import os
import tempfile


def migrate(path):
    with open(path, "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)


def deploy():
    with tempfile.NamedTemporaryFile("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        if os.fork() == 0:
            migrate(file.name)
        os.wait()


deploy()
