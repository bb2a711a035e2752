"""A helper program is waited for, but runs until it is told to stop."""

import subprocess


def start_helper():
    subprocess.run(["sleep", "3600"], check=True)


start_helper()
