"""A client waits on a Unix socket for a server that is deadlocked."""

import os
import socket
import threading

ours, theirs = socket.socketpair()
cache_lock = threading.Lock()


def look_up():
    with cache_lock:
        return b"row"


def answer():
    theirs.recv(10)
    with cache_lock:
        theirs.sendall(look_up())


def ask():
    ours.sendall(b"key")
    return ours.recv(10)


if os.fork() == 0:
    ours.close()
    answer()
theirs.close()
ask()
