"""The garbage collector finalizes a lease while its registry is locked."""

import gc
import threading

registry_lock = threading.Lock()


class Lease:
    def __del__(self):
        with registry_lock:
            print("returned")


def renew():
    lease = Lease()
    lease.itself = lease
    del lease
    with registry_lock:
        gc.collect()


renew()
