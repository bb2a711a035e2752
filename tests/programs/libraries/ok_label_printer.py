"""Feed labels through a small ZeroMQ buffer to a printer that takes a sheet at a time."""

import threading
import time

import zmq


class Printer(threading.Thread):
    def __init__(self, context, sheets):
        super().__init__(name="printer")
        self.sheets = sheets
        self.printed = 0
        self.socket = context.socket(zmq.PULL)
        self.socket.rcvhwm = 1
        self.socket.bind("inproc://labels")

    def print_sheet(self, labels):
        time.sleep(7)
        self.printed += len(labels)

    def run(self):
        with self.socket:
            for _ in range(self.sheets):
                self.print_sheet([self.socket.recv_string() for _ in range(10)])


def submit_labels(context, count):
    with context.socket(zmq.PUSH) as socket:
        socket.sndhwm = 1
        socket.connect("inproc://labels")
        for number in range(count):
            socket.send_string(f"parcel {number}")


def main():
    with zmq.Context() as context:
        printer = Printer(context, sheets=2)
        printer.start()
        submit_labels(context, 20)
        printer.join()
    print("printed", printer.printed)


if __name__ == "__main__":
    main()
