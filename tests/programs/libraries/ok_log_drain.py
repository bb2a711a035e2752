"""Finish at once, then wait at exit for loguru to deliver its queue to a rate-limited sink."""

import threading
import time

from loguru import logger


class Pager:
    def __init__(self):
        self.delivered = []
        self.backlog_checks = 0

    def deliver(self, message):
        time.sleep(0.7)
        self.delivered.append(str(message))

    def check_backlog(self):
        while True:
            time.sleep(2)
            self.backlog_checks += 1


def audit_accounts(accounts):
    for account in accounts:
        if account % 5 == 0:
            logger.warning("account {} is overdrawn", account)


def main():
    pager = Pager()
    logger.remove()
    logger.add(pager.deliver, enqueue=True)
    threading.Thread(target=pager.check_backlog, daemon=True).start()
    audit_accounts(range(100))


if __name__ == "__main__":
    main()
