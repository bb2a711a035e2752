"""Collect samples from a sensor process."""

import multiprocessing
import threading
import time


def measure(out):
    for n in range(20):
        out.send(n * 0.5)
    out.close()


class Sensor:
    def __init__(self):
        self.incoming, self.outgoing = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.Process(target=measure, args=(self.outgoing,))
        self.process.start()

    def read_samples(self):
        samples = []
        try:
            while True:
                samples.append(self.incoming.recv())
        except EOFError:
            return samples


def blink_status(counts):
    while True:
        counts["rounds"] = counts.get("rounds", 0) + 1
        time.sleep(0.5)


def main():
    sensor = Sensor()
    threading.Thread(target=blink_status, args=({},), daemon=True).start()
    print(sensor.read_samples())


if __name__ == "__main__":
    main()
