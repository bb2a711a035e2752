"""Two threads take two locks in opposite orders."""

import threading

ledger_lock, audit_lock, both_in = threading.Lock(), threading.Lock(), threading.Barrier(2)


def post():
    with ledger_lock:
        both_in.wait()
        with audit_lock:
            pass


def review():
    with audit_lock:
        both_in.wait()
        with ledger_lock:
            pass


def test_posts_and_reviews():
    threads = [threading.Thread(target=work, name=work.__name__) for work in (post, review)]
    for thread in threads:
        thread.start()
    print("ready", flush=True)
    threads[0].join()


if __name__ == "__main__":
    test_posts_and_reviews()
