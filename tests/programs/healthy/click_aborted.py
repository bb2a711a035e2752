"""It waits until Ctrl-C, which click turns into an ordinary exception."""

import threading

import click
from outside import signal_later


@click.command()
def serve():
    running = threading.Lock()
    running.acquire()
    signal_later("INT")
    running.acquire()


try:
    serve([], standalone_mode=False)
except click.Abort:
    print("finished")
