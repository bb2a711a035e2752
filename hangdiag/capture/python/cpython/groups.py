"""What torch.distributed and mpi4py know: this process's rank, and with whom a call communicates."""

import ast
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from hangdiag.capture.python.cpython import offsets
from hangdiag.capture.python.cpython.frames import RawFrame
from hangdiag.capture.python.cpython.interpreter import Interpreter
from hangdiag.capture.system.memory import ReadError
from hangdiag.launchers import PMI
from hangdiag.model import Process, Scalar, Thread, ThreadId
from hangdiag.model.ranges import MAX_RANKS, fold_ranks

_C10D = "torch.distributed.distributed_c10d"
_GROUP_VARIABLES = frozenset(("group", "pg"))
_MPI_OBJECTS = ("mpi4py.MPI.Comm", "mpi4py.MPI.Request")
# The argument that names the other rank, and its position.
_MPI_PEERS = {"recv": ("source", 1), "send": ("dest", 1), "ssend": ("dest", 1), "probe": ("source", 0)}


def with_groups(process: Process, interpreter: Interpreter, stacks: Mapping[ThreadId, Sequence[RawFrame]]) -> Process:
    tops = [thread.python[0].module or "" for thread in process.threads if thread.python]
    # Both libraries start threads, so the table of modules need not be read for a plain process.
    if len(process.threads) == 1 and PMI.rank not in process.environment and not any("torch" in top for top in tops):
        return process
    with interpreter.heap.reading("the state of torch.distributed or mpi4py"):
        if c10d := interpreter.module(_C10D):
            process = _with_torch_groups(process, interpreter, c10d, stacks)
        if mpi := interpreter.module("mpi4py.MPI"):
            threads = (_with_mpi_call(each, interpreter, mpi, stacks.get(each.id)) for each in process.threads)
            process = replace(process, threads=tuple(threads))
    return process


def _with_torch_groups(
    process: Process, interpreter: Interpreter, c10d: int, stacks: Mapping[ThreadId, Sequence[RawFrame]]
) -> Process:
    heap = interpreter.heap
    table = heap.get(c10d, "_pg_group_ranks")
    members = dict(heap.entries(table)) if heap.is_a(table, "dict") else {}
    world = heap.get(c10d, "_world", "_default_pg")
    if world not in members:
        return _with_joining_rank(process)
    size, threads = heap.length(members[world]), []
    for thread in process.threads:
        if thread.python and thread.python[0].module == _C10D:
            variables = interpreter.frames.variables(stacks[thread.id][0], _GROUP_VARIABLES).values()
            if group := next((each for each in variables if each in members and each != world), 0):
                name = heap.scalar(dict(heap.entries(heap.get(c10d, "_pg_names"))).get(group, 0))
                ranks = fold_ranks(heap.integer(rank) for rank, _ in heap.entries(members[group], MAX_RANKS))
                thread = _with_values(thread, {"group": name, "members": ranks})
        threads.append(thread)
    return replace(process, threads=tuple(threads), rank=_own_rank(interpreter, world, size), world_size=size)


def _own_rank(interpreter: Interpreter, group: int, size: int) -> int | None:
    """Only the C++ object has it. It stands just before the size."""
    heap, place = interpreter.heap, offsets.GROUP_RANK_BYTES
    pairs = struct.iter_unpack("<ii", heap.memory.read(heap.field(group, 0) + place.start, len(place)))
    return next((int(rank) for rank, count in pairs if count == size and 0 <= rank < size), None)


def _with_joining_rank(process: Process) -> Process:
    for frame in (frame for thread in process.threads for frame in (thread.python or ())[:8]):
        rank, size = frame.values.get("rank"), frame.values.get("world_size")
        joining = (frame.module or "").startswith("torch.distributed.")
        if joining and isinstance(rank, int) and isinstance(size, int) and 0 <= rank < size:
            return replace(process, rank=rank, world_size=size)
    return process


def _with_mpi_call(thread: Thread, interpreter: Interpreter, mpi: int, stack: Sequence[RawFrame] | None) -> Thread:
    """mpi4py has no Python frames, so the call is found among the operands of the caller's frame."""
    if not (stack and thread.python) or thread.holds_gil:  # With the GIL it is pickling, not waiting.
        return thread
    heap, operands = interpreter.heap, stack[0].operands
    for index, operand in enumerate(operands):
        with suppress(ReadError):
            is_bound = heap.is_a(operand, "method")
            function, receiver = (heap.field(operand, 0), heap.field(operand, 1)) if is_bound else (0, operand)
            function = function or (operands[index - 1] if index else 0)
            if not (any(heap.is_a(receiver, name) for name in _MPI_OBJECTS) and function):
                continue
            line = thread.python[0].source or ""
            if "cython_function" not in heap.type_of(function).name and "method" not in heap.type_of(function).name:
                continue
            values: dict[str, Scalar] = {"mpi": True, "whole_world": receiver == heap.get(mpi, "COMM_WORLD")}
            if (place := _peer_argument(line)) is not None and index + 1 + place < len(operands):
                values["peer"] = heap.scalar(operands[index + 1 + place])
            return _with_values(thread, values)
    return thread


def _peer_argument(line: str) -> int | None:
    """Which of the arguments, as they lie on the value stack, names the other rank."""
    try:
        nodes = list(ast.walk(ast.parse(line)))
    except (SyntaxError, ValueError):
        return None
    calls = [
        (node, _MPI_PEERS[node.func.attr.lower()])
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr.lower() in _MPI_PEERS
    ]
    if len(calls) != 1:
        return None
    call, (name, position) = calls[0]
    keywords = [keyword.arg for keyword in call.keywords]
    if None in keywords or any(isinstance(each, ast.Starred) for each in call.args):
        return None
    if name in keywords:
        return len(call.args) + keywords.index(name)
    return position if position < len(call.args) else None


def _with_values(thread: Thread, values: dict[str, Scalar]) -> Thread:
    top, *rest = thread.python or ()
    return replace(thread, python=(replace(top, values=top.values | values), *rest))
