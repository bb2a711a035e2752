"""Milliseconds were taken for seconds."""

import time


def back_off():
    time.sleep(5000)


back_off()
