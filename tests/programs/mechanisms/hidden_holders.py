"""Locks held through a generator, an exit stack and a closure form a cycle."""

import contextlib
import threading


def main():
    first, second, both = threading.Lock(), threading.Condition(threading.Lock()), threading.Barrier(2)

    @contextlib.contextmanager
    def transaction():
        with first:
            yield

    def commit():
        with transaction():
            both.wait()
            with second:
                pass

    def audit():
        with contextlib.ExitStack() as stack:
            stack.enter_context(second)
            both.wait()
            with first:
                pass

    threading.Thread(target=audit, daemon=True).start()
    commit()


main()
