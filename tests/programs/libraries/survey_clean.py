"""Clean survey batches with joblib, allowing each a second."""

import signal
import threading
import time

from joblib import Parallel, delayed


def impute_ages(rows):
    time.sleep(0.1 if all("age" in row for row in rows) else 5)
    return [{"age": 40, **row} for row in rows]


def clean_batch(rows):
    signal.alarm(1)
    try:
        return [row for row in impute_ages(rows) if 0 < row["age"] < 120]
    finally:
        signal.alarm(0)


class Survey:
    def __init__(self, batches):
        self.batches = batches
        self.last_seen = 0

    def clean(self):
        return Parallel(n_jobs=2, backend="multiprocessing")(delayed(clean_batch)(rows) for rows in self.batches)

    def mark_alive(self):
        while True:
            self.last_seen = time.time()
            time.sleep(1)


def main():
    survey = Survey([[{"age": 31}], [{"age": 200}], [{"Age": 44}], [{"age": 58}]])
    threading.Thread(target=survey.mark_alive, daemon=True).start()
    print(survey.clean())


if __name__ == "__main__":
    main()
