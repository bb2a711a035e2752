"""Read the meters and push the readings to a collector."""

import atexit
import tempfile
import threading
import time

import zmq


class Uplink:
    def __init__(self, address):
        self.context = zmq.Context()
        self.socket = self.context.socket(zmq.PUSH)
        self.socket.connect(address)
        self.sent = 0
        atexit.register(self.disconnect)

    def publish(self, reading):
        self.socket.send_json(reading)
        self.sent += 1

    def disconnect(self):
        self.socket.close()
        self.context.term()


def sample_rate(uplink, samples):
    while True:
        samples[:] = [*samples[-59:], uplink.sent]
        time.sleep(1)


def main():
    with tempfile.TemporaryDirectory() as folder:
        uplink = Uplink(f"ipc://{folder}/collector")
        threading.Thread(target=sample_rate, args=(uplink, []), daemon=True).start()
        for meter in range(12):
            uplink.publish({"meter": meter, "kwh": meter * 1.5})
    print("published", uplink.sent, flush=True)


if __name__ == "__main__":
    main()
