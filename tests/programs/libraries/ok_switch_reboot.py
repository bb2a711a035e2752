"""Reboot two units through a console that says nothing until each is back."""

import sys
import threading
import time

import pexpect


def console():
    while input("switch> ") != "quit":
        time.sleep(7)
        print("unit is up")


class Operator:
    def __init__(self):
        self.console = pexpect.spawn(sys.executable, [__file__, "console"], encoding="utf-8", timeout=None)
        self.downtime = 0

    def command(self, line):
        self.console.expect_exact("switch> ")
        self.console.sendline(line)

    def count_downtime(self):
        while True:
            time.sleep(1)
            self.downtime += 1


def main():
    if sys.argv[1:] == ["console"]:
        console()
        return
    operator = Operator()
    threading.Thread(target=operator.count_downtime, daemon=True).start()
    for line in ("reboot 1", "reboot 2", "quit"):
        operator.command(line)
    operator.console.expect(pexpect.EOF)
    print("both units are up")


if __name__ == "__main__":
    main()
