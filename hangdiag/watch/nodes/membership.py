"""This hangdiag's place among those that one launcher started."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Membership(NamedTuple):
    job: str  # Equal in all of them.
    size: int
    number: int | None  # torchrun may number its nodes only later.
    is_unique: bool  # No earlier job had the same name.


class _Launcher(NamedTuple):
    number: str
    size: str
    unique_names: tuple[str, ...]
    other_names: tuple[str, ...] = ()


# The innermost first: srun may start mpirun, and either may start torchrun.
_LAUNCHERS: tuple[_Launcher, ...] = (
    _Launcher("RANK", "WORLD_SIZE", (), ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID")),
    _Launcher(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        ("OMPI_MCA_orte_precondition_transports",),
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    _Launcher(
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_SRUN_COMM_PORT"),
    ),
    _Launcher("PMI_RANK", "PMI_SIZE", (), ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")),
)
_TORCHRUN = re.compile(r"\btorchrun\b|\btorch\.distributed\.(?:run|launch)\b")


def find_membership(command: Sequence[str], environment: Mapping[str, str] = os.environ) -> Membership | None:
    line = " ".join(command)
    runs_agent = bool(_TORCHRUN.search(line))
    # Around an agent, RANK and WORLD_SIZE are some scheduler's words for its nodes, and may count something else.
    launchers = _LAUNCHERS[1:] if runs_agent else _LAUNCHERS
    if "PMI_RANK" in environment and environment.get("PMI_SIZE") != environment.get("SLURM_STEP_NUM_TASKS"):
        launchers = tuple(each for each in launchers if each.number != "SLURM_PROCID")  # srun only started its proxies.
    for launcher in launchers:
        number, size = environment.get(launcher.number, ""), environment.get(launcher.size, "")
        if number.isdecimal() and size.isdecimal() and int(number) < int(size) > 1:
            names = [environment.get(name, "") for name in (*launcher.unique_names, *launcher.other_names)]
            is_unique = any(name in environment for name in launcher.unique_names)
            if not any(names):  # Two jobs that share a folder must never take each other's orders.
                names.append(line)
            return Membership(_digest(launcher.number, size, *names), int(size), int(number), is_unique)
    return _agent_membership(line, environment) if runs_agent else None


def _agent_membership(line: str, environment: Mapping[str, str]) -> Membership | None:
    def option(name: str) -> str:
        found = re.search(rf"--{name.replace('_', '[-_]')}[= ]+(\S+)", line)
        return found[1] if found else environment.get(f"PET_{name.upper()}", "")

    size, number = option("nnodes").rpartition(":")[2], option("node_rank")
    if not (size.isdecimal() and int(size) > 1):
        return None
    names = map(option, ("rdzv_id", "rdzv_endpoint", "master_addr", "master_port"))
    return Membership(_digest("torchrun", size, *names), int(size), int(number) if number.isdecimal() else None, False)


def _digest(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="replace")).hexdigest()[:12]
