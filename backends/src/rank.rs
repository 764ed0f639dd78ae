//! The process's place in a parallel job, as its launcher tells it.

/// Open MPI's, PMIx's, MPICH's and Slurm's. `mpirun` inside an allocation inherits Slurm's, which
/// is therefore last.
const GLOBAL: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
/// Open MPI's, MVAPICH's, MPICH's, Cray's and Slurm's.
const LOCAL: [&str; 5] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

fn first_of(names: &[&str]) -> Option<u32> {
    names.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

/// Its rank in the job, if it is part of one.
pub fn rank() -> Option<u32> {
    first_of(&GLOBAL)
}

/// Its rank among the job's processes on this machine.
pub fn local_rank() -> Option<u32> {
    first_of(&LOCAL)
}
