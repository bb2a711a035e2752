"""Formatting a log record takes a lock whose holder is trying to log."""

import logging
import threading

account_lock, both = threading.Lock(), threading.Barrier(2)


class Account:
    def __str__(self):
        both.wait()
        with account_lock:
            return "account"


def deposit():
    with account_lock:
        both.wait()
        logging.warning("deposited")


def describe():
    logging.warning("%s", Account())


logging.basicConfig()
threading.Thread(target=deposit, daemon=True).start()
describe()
