"""Drive an interactive installer through a terminal."""

import sys
import threading
import time

import pexpect


def installer():
    name = input("Host name: ")
    if input("Accept the new licence terms? [y/N] ") == "y":
        print("Installed on", name, "with", input("Workers: "), "workers")


class Provisioner:
    def __init__(self, answers):
        self.answers = answers
        self.lease = 0

    def answer_prompts(self):
        child = pexpect.spawn(sys.executable, [__file__, "install"], encoding="utf-8", timeout=None)
        for prompt, answer in self.answers.items():
            child.expect_exact(prompt)
            child.sendline(answer)
        child.expect(pexpect.EOF)
        return child.before

    def extend_lease(self):
        while True:
            self.lease = time.time() + 10
            time.sleep(2)


def main():
    if sys.argv[1:] == ["install"]:
        installer()
        return
    provisioner = Provisioner({"Host name:": "kiosk-4", "Workers:": "2"})
    threading.Thread(target=provisioner.extend_lease, daemon=True).start()
    print(provisioner.answer_prompts())


if __name__ == "__main__":
    main()
