"""Two threads take turns by two locks. SIGUSR1 has a third give one of them its turn."""

import signal
import threading

from outside import signal_later

my_turn, your_turn, resume, started = threading.Lock(), threading.Lock(), threading.Event(), threading.Event()


def stepper():
    my_turn.acquire()
    started.set()
    your_turn.acquire()
    my_turn.release()


def control():
    resume.wait()
    your_turn.release()


signal.signal(signal.SIGUSR1, lambda *_: resume.set())
your_turn.acquire()
threading.Thread(target=control).start()
threading.Thread(target=stepper).start()
started.wait()
signal_later("USR1")
my_turn.acquire()
print("finished")
