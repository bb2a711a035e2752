"""Quote a parcel, loading the tariff tables on first use."""

import importlib
import threading
import time


class Desk:
    def __init__(self):
        self.open_for = 0

    def load_tariffs(self):
        return importlib.import_module("shipping_tariffs").TABLES

    def quote(self, zone, kilos):
        return self.load_tariffs()[zone][kilos]

    def count_hours(self):
        while True:
            time.sleep(1)
            self.open_for += 1 / 3600


def main():
    desk = Desk()
    threading.Thread(target=desk.count_hours, daemon=True).start()
    print(desk.quote(2, 5))


if __name__ == "__main__":
    main()
