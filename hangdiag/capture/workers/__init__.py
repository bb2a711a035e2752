"""Code that runs in worker processes, where a crash or a hang cannot take hangdiag with it.

LLDB's worker runs on LLDB's own Python, which is 3.9 on macOS, so everything here uses the standard library alone.
"""
