"""Its signal handler finds the command that opens the gate by a computed name."""

import signal
import threading

from outside import signal_later


class Service:
    def __init__(self):
        self.gate = threading.Lock()

    def on_signal(self, number, _):
        getattr(self, f"do_{signal.Signals(number).name.lower()}")()

    def do_sigusr1(self):
        self.gate.release()

    def work(self):
        with self.gate:
            print("finished")


service = Service()
signal.signal(signal.SIGUSR1, service.on_signal)
worker = threading.Thread(target=service.work)
with service.gate:
    worker.start()
    signal_later("USR1")
    worker.join()
    service.gate.acquire()
