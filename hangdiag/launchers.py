"""The environment variables by which each launcher tells a process its place in a job."""

from collections.abc import Mapping
from typing import NamedTuple


class Launcher(NamedTuple):
    rank: str
    size: str
    shown: str  # A pattern for those of its variables that a report may show.
    unique_names: tuple[str, ...] = ()  # They name the job, and no earlier job had the same values.
    other_names: tuple[str, ...] = ()

    def place(self, environment: Mapping[str, str]) -> tuple[int, int] | None:
        """The rank and the size, in a job of more than one."""
        rank, size = environment.get(self.rank, ""), environment.get(self.size, "")
        return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() and int(rank) < int(size) > 1 else None


TORCH = Launcher(
    "RANK",
    "WORLD_SIZE",
    "(LOCAL_|GROUP_|ROLE_|NODE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_(RUN_ID|RESTART_COUNT)",
    other_names=("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"),
)
OPEN_MPI = Launcher(
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_(LOCAL_|NODE_)?(RANK|SIZE)",
    unique_names=("OMPI_MCA_orte_precondition_transports",),
    other_names=("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
)
PMI = Launcher("PMI_RANK", "PMI_SIZE", "PMIX?_(RANK|SIZE)", other_names=("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))
SLURM = Launcher(
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_(PROCID|LOCALID|NODEID|NTASKS|NNODES|JOB_ID|STEP_ID|STEP_NUM_TASKS|STEP_NUM_NODES)",
    unique_names=("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_SRUN_COMM_PORT"),
)
# The innermost first: srun may start mpirun, and either may start torchrun.
LAUNCHERS = (TORCH, OPEN_MPI, PMI, SLURM)
SIZE_VARIABLES = (*(each.size for each in LAUNCHERS), "PET_NNODES")  # The last is torchrun's --nnodes.
LOCAL_SIZE_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
MPI_RANK_VARIABLES = (OPEN_MPI.rank, PMI.rank, "PMIX_RANK")
