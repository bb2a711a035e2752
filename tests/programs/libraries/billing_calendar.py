"""List the monthly billing dates of each contract."""

import io
import threading
import time

import pandas as pd

CONTRACTS = """customer,start,end
Aster,2023-01-31,2023-08-31
Birch,2023-03-15,2024-03-15
"""


class Calendar:
    def __init__(self, contracts):
        self.contracts = contracts
        self.invoices = {}
        self.snapshot = {}

    def count_periods(self, contract):
        due, dates = contract.start, set()
        while due < contract.end:
            dates.add(due)
            due = (due + pd.Timedelta(days=30)).to_period("M").to_timestamp()
        return len(dates)

    def fill(self):
        for contract in self.contracts.itertuples():
            self.invoices[contract.customer] = self.count_periods(contract)

    def autosave(self):
        while True:
            time.sleep(1)
            self.snapshot = dict(self.invoices)


def main():
    calendar = Calendar(pd.read_csv(io.StringIO(CONTRACTS), parse_dates=["start", "end"]))
    threading.Thread(target=calendar.autosave, daemon=True).start()
    calendar.fill()
    print(calendar.invoices)


if __name__ == "__main__":
    main()
