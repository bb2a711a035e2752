"""One thread in each of many kinds of wait, all joined by the main thread. For a report that uses most fields."""

import asyncio
import concurrent.futures
import fcntl
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import threading
import time

first, second, both_hold = threading.Lock(), threading.RLock(), threading.Barrier(2)


def cross(mine, theirs):
    with mine:
        both_hold.wait()
        with theirs:
            pass


def take_item():
    items = queue.Queue()
    items.get()


def await_event():
    async def main():
        ready = asyncio.Event()
        await asyncio.gather(ready.wait(), asyncio.sleep(3600))

    asyncio.run(main())


def ask_server():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.sendall(b"hello")
        client.recv(1)


def lock_file():
    with open("job.lock", "w") as held, open("job.lock", "w") as wanted:
        fcntl.flock(held, fcntl.LOCK_EX)
        fcntl.flock(wanted, fcntl.LOCK_EX)


def fill_pipe():
    subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE).wait()


def open_fifo():
    os.mkfifo("requests")
    os.open("requests", os.O_RDONLY)


def get_result():
    future = concurrent.futures.Future()
    future.result()


def back_off():
    time.sleep(3600)


def crash():
    time.sleep(1)
    subprocess.run(["sh", "-c", "sleep 0.5; exit 3"])
    subprocess.run(["sh", "-c", "sleep 0.5; kill -KILL $$"])
    raise KeyError("shard")


signal.signal(signal.SIGUSR2, print)
multiprocessing.get_context("fork").Process(target=back_off).start()
subprocess.run("sleep 3600 &", shell=True)
threads = [threading.Thread(target=cross, args=locks) for locks in ((first, second), (second, first))]
waits = (take_item, await_event, ask_server, lock_file, fill_pipe, open_fifo, get_result, back_off, crash)
threads += [threading.Thread(target=wait) for wait in waits]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
