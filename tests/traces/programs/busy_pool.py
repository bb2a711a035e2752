"""One pool worker waits for ever while the others are idle. Ctrl-C makes them all print at once."""

import multiprocessing
import queue
import time


def convert(item):
    print("ready", flush=True)
    queue.Queue().get()


if __name__ == "__main__":
    with multiprocessing.Pool(3) as pool:
        try:
            pool.map(convert, [1])
        finally:
            time.sleep(0.5)  # Let the workers print before the pool ends them.
