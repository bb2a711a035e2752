"""A worker's main loop. Its stdout is a socket to hangdiag; its stdin ends when hangdiag has gone."""

import importlib
import io
import os
import signal
import socket

from hangdiag.capture.workers import guard
from hangdiag.capture.workers.channel import Channel, Failure


def serve(module: str, *arguments: str) -> None:
    channel = Channel(socket.socket(fileno=os.dup(1)))
    os.dup2(2, 1)
    guard.fork_worker()
    service = None
    while True:
        try:
            request, descriptors = channel.receive()
        except (EOFError, OSError):
            os._exit(0)
        # The deadline holds even when hangdiag is suspended and cannot enforce it.
        signal.setitimer(signal.ITIMER_REAL, request["seconds"] + guard.LONGEST_GRACE_S)
        try:
            service = service or importlib.import_module(f"{__package__}.{module}").Service(*arguments)
            result = getattr(service, request["method"])(*request["arguments"], *descriptors)
        except Exception as error:
            failure = Failure.of(error)
            channel.send({"reason": failure.reason, "detail": failure.detail})
        else:
            if isinstance(result, io.FileIO):
                with result:
                    channel.send({}, [result.fileno()])
            else:
                channel.send({"result": result})
        signal.setitimer(signal.ITIMER_REAL, 0)
        for descriptor in descriptors:
            os.close(descriptor)
