"""Builds and loads a stand-in for a vendor's C library."""

import ctypes
import os
import subprocess
import tempfile

path = os.path.join(tempfile.mkdtemp(), "libdevice.so")
subprocess.run(
    [
        "cc",
        "-shared",
        "-fPIC",
        "-pthread",
        "-o",
        path,
        os.path.join(os.path.dirname(os.path.abspath(__file__)), "device.c"),
    ],
    check=True,
)
library, Callback = ctypes.CDLL(path), ctypes.CFUNCTYPE(None)
