"""Two threads take two pthread mutexes in opposite orders."""

import ctypes
import threading

libc = ctypes.CDLL(None)
left, right, both_in = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64), threading.Barrier(2)


def take(first, second):
    libc.pthread_mutex_lock(first)
    both_in.wait()
    libc.pthread_mutex_lock(second)


threading.Thread(target=take, args=(right, left)).start()
print("ready", flush=True)
take(left, right)
