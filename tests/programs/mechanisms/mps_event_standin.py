"""STAND-IN (C++ with the symbol names of torch's MPS events, no GPU): time a step with events."""

import ctypes
import os
import subprocess
import tempfile

SOURCE = r"""
#include <pthread.h>
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t notified = PTHREAD_COND_INITIALIZER;
namespace at { namespace mps {
struct MPSEvent { void waitForCpuSync(); };
struct MPSEventPool { void elapsedTime(); };
void MPSEvent::waitForCpuSync() { pthread_mutex_lock(&mutex); for (;;) pthread_cond_wait(&notified, &mutex); }
void MPSEventPool::elapsedTime() { MPSEvent().waitForCpuSync(); }
}}
extern "C" void elapsed_time() { at::mps::MPSEventPool().elapsedTime(); }
"""


def time_step(library):
    library.elapsed_time()


path = os.path.join(tempfile.mkdtemp(), "libtorch_cpu.so")
subprocess.run(["g++", "-shared", "-fPIC", "-pthread", "-x", "c++", "-", "-o", path], input=SOURCE.encode(), check=True)
time_step(ctypes.CDLL(path))
