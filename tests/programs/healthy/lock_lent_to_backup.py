"""Inside its `with` block the main thread lends the lock to a backup, which gives it back on a signal."""

import signal
import threading

from outside import signal_later

database, begun, resume = threading.Lock(), threading.Event(), threading.Event()


def begin():
    database.acquire()
    begun.set()


def back_up():
    begin()
    resume.wait()
    database.release()


def query():
    with database:
        print("row")


def make_way_for_backup():
    database.release()
    threading.Thread(target=back_up).start()
    begun.wait()
    query()
    database.acquire()


signal.signal(signal.SIGUSR2, lambda *_: resume.set())
signal_later("USR2")
with database:
    make_way_for_backup()
print("finished")
