"""A callback re-enters the function that holds a plain lock."""

import threading

registry_lock = threading.Lock()


def register(notify):
    with registry_lock:
        notify()


def announce():
    print("ready", flush=True)
    register(print)


def test_registers():
    register(announce)


if __name__ == "__main__":
    test_registers()
