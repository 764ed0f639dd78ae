//! The process's place in a parallel job, as its launcher tells it.

use crate::setting::Variable;
use crate::variables;

/// Open MPI's, PMIx's, MPICH's and Slurm's. `mpirun` inside an allocation inherits Slurm's, which
/// is therefore last.
const GLOBAL: [Variable; 4] = [
    variables::OMPI_COMM_WORLD_RANK,
    variables::PMIX_RANK,
    variables::PMI_RANK,
    variables::SLURM_PROCID,
];
/// Open MPI's, MVAPICH's, MPICH's, Cray's and Slurm's.
const LOCAL: [Variable; 5] = [
    variables::OMPI_COMM_WORLD_LOCAL_RANK,
    variables::MV2_COMM_WORLD_LOCAL_RANK,
    variables::MPI_LOCALRANKID,
    variables::PALS_LOCAL_RANKID,
    variables::SLURM_LOCALID,
];

fn first_of(names: &[Variable]) -> Option<u32> {
    names.iter().find_map(|name| name.get()?.to_str()?.parse().ok())
}

/// Its rank in the job, if it is part of one.
pub fn rank() -> Option<u32> {
    first_of(&GLOBAL)
}

/// Its rank among the job's processes on this machine.
pub fn local_rank() -> Option<u32> {
    first_of(&LOCAL)
}
