"""The main thread keeps the GIL while it joins a native thread that needs it."""

import ctypes

keeps_gil = ctypes.PyDLL(None)
thread = ctypes.c_ulong()
callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(print)
print("ready", flush=True)
keeps_gil.pthread_create(ctypes.byref(thread), None, callback, None)
keeps_gil.pthread_join(thread, None)
