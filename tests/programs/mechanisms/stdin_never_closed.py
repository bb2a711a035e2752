"""A filter is waited for before its input is closed."""

import subprocess


def count_names():
    counter = subprocess.Popen(["wc", "-l"], stdin=subprocess.PIPE)
    counter.stdin.write(b"b\na\n")
    counter.wait()


count_names()
