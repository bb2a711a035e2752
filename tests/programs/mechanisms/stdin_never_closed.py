"""A filter is waited for before its input is closed."""

import subprocess


def sort_names():
    sorter = subprocess.Popen(["sort"], stdin=subprocess.PIPE)
    sorter.stdin.write(b"b\na\n")
    sorter.wait()


sort_names()
