"""The thread that should complete a future fails first."""

import threading
from concurrent.futures import Future


def respond(reply):
    reply.set_result({}["status"])


def call():
    reply = Future()
    threading.Thread(target=respond, args=(reply,)).start()
    return reply.result()


call()
