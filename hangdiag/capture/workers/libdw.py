"""The parts of elfutils' libdwfl.h that unwinding needs."""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_uint, c_uint64, c_void_p

FindElf = CFUNCTYPE(c_int, c_void_p, c_void_p, c_char_p, c_uint64, POINTER(c_void_p), c_void_p)
NextThread = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
GetThread = CFUNCTYPE(c_bool, c_void_p, c_int, c_void_p, c_void_p)
ReadWord = CFUNCTYPE(c_bool, c_void_p, c_uint64, POINTER(c_uint64), c_void_p)
SetRegisters = CFUNCTYPE(c_bool, c_void_p, c_void_p)
OnFrame = CFUNCTYPE(c_int, c_void_p, c_void_p)

_SIGNATURES = {
    "dwfl_begin": (c_void_p, [c_void_p]),
    "dwfl_end": (None, [c_void_p]),
    "dwfl_errmsg": (c_char_p, [c_int]),
    "dwfl_report_module": (c_void_p, [c_void_p, c_char_p, c_uint64, c_uint64]),
    "dwfl_report_end": (c_int, [c_void_p, c_void_p, c_void_p]),
    "dwfl_attach_state": (c_bool, [c_void_p, c_void_p, c_int, c_void_p, c_void_p]),
    "dwfl_thread_state_registers": (c_bool, [c_void_p, c_int, c_uint, c_void_p]),
    "dwfl_thread_state_register_pc": (None, [c_void_p, c_uint64]),
    "dwfl_getthread_frames": (c_int, [c_void_p, c_int, OnFrame, c_void_p]),
    "dwfl_frame_pc": (c_bool, [c_void_p, c_void_p, c_void_p]),
    "dwfl_module_addrname": (c_char_p, [c_void_p, c_uint64]),
    "strdup": (c_void_p, [c_char_p]),
    "__cxa_demangle": (c_char_p, [c_char_p, c_void_p, c_void_p, c_void_p]),
}


def load(pystack_extension: str) -> ctypes.CDLL:
    """A symbol looked up in pystack's extension is found in whichever libdw and libstdc++ it was linked with."""
    library = ctypes.CDLL(pystack_extension)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def callback_table(*callbacks: object) -> ctypes.Array[c_void_p]:
    """A C struct of function pointers. It keeps them alive, and its spare slots are null."""
    return (c_void_p * 8)(*(ctypes.cast(callback, c_void_p) for callback in callbacks))  # type: ignore[arg-type]
