"""A master whose workers wait for jobs; SIGTERM drains them."""

import multiprocessing as mp
import signal

from outside import signal_later


def work(jobs):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for job in iter(jobs.get, None):
        print("did", job)


if __name__ == "__main__":
    jobs = mp.SimpleQueue()
    workers = [mp.Process(target=work, args=(jobs,)) for _ in range(2)]
    for each in workers:
        each.start()
    signal.signal(signal.SIGUSR1, lambda *_: jobs.put("rotate"))
    signal.signal(signal.SIGTERM, lambda *_: [jobs.put(None) for _ in workers])
    signal_later("TERM")
    for each in workers:
        each.join()
    print("finished")
