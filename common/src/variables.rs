//! Every environment variable that Davit reads. The tables in `docs/settings.md` are generated from
//! this one, by `make settings`.

use std::fmt::Write;

use crate::setting::Variable;

/// Each section has a title and a note, and each variable a default and a meaning.
macro_rules! variables {
    ($($title:literal, $note:literal { $($name:ident = $default:literal, $meaning:literal;)* })*) => {
        $($(
            #[doc = concat!("`", stringify!($name), "`, which the manual's page of settings describes.")]
            pub const $name: Variable =
                Variable { name: stringify!($name), default: $default, meaning: $meaning };
        )*)*
        const SECTIONS: &[(&str, &str, &[Variable])] = &[$(($title, $note, &[$($name),*])),*];
    };
}

variables! {
    "Devices and memory", "" {
        DAVIT_DEVICES = "GPUs, else `cpu:4`",
            "[The devices](devices.md)";
        DAVIT_DEVICE_PER_RANK = "`0`",
            "`1` gives [each local rank](clusters.md#devices) one of them";
        DAVIT_ZERO_COPY = "`0`",
            "`1` maps data in place on devices that share the host's memory. Counts are still kept, and `close` still copies";
        DAVIT_POOL_LIMIT = "[Follows what is in use](reliability.md#memory)",
            "Idle memory that each device keeps for reuse, for any length of time. Each thread also caches up to 4 MiB for each device";
        OMP_TARGET_OFFLOAD = "`default`",
            "`mandatory`, `disabled` or `default`. The native API ignores it";
        ACC_DEVICE_TYPE = "",
            "`host` has [OpenACC's regions](gcc.md#openacc) run on the host's data. Any other value means Davit's devices";
        ACC_PROFLIB = "",
            "OpenACC's profiling tools, which libgomp loads";
        ACC_DEVICE_NUM = "`0`",
            "OpenACC's first current device";
        OMP_DEFAULT_DEVICE = "`0`",
            "The device of a construct that names none, and of `__offload_target_acquire1`";
        LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS = "`0`",
            "`1` attaches a pointer even if it and its pointee were both mapped before";
    }
    "Compilers", "" {
        DAVIT_CC = "`clang-22`, else `clang`",
            "The compiler of C, C++, CUDA and HIP for `davit cc`. It can be [gcc](gcc.md), for C and C++";
        DAVIT_FC = "`flang-22`, else `flang`",
            "That of Fortran";
        DAVIT_CC_CHECK = "`0`",
            "`1` gives `--check` to `davit cc`, `nvcc` and `hipcc`, for a whole build";
    }
    "Diagnostics", "[diagnostics.md](diagnostics.md) describes the tools." {
        DAVIT_CHECK = "`0`",
            "`1` is `--check`";
        DAVIT_CHECK_REPORT = "",
            "As `--report`";
        DAVIT_CHECK_SUPPRESS = "",
            "As `--suppress`";
        DAVIT_CHECK_FAIL_ON = "`findings`",
            "As `--fail-on`";
        DAVIT_CHECK_FAIL_STATUS = "`1`",
            "As `--fail-status`";
        DAVIT_PROFILE = "`0`",
            "`1` is `--profile`";
        DAVIT_PROFILE_FILE = "",
            "As `--profile-file`";
        DAVIT_TRACE = "",
            "As `--trace`";
        LIBOMPTARGET_PROFILE = "",
            "As `DAVIT_TRACE`, which wins";
        DAVIT_KEEP_IMAGES = "",
            "A folder in which images' files stay, for debuggers and profilers";
        LIBOMPTARGET_INFO = "`0`",
            "A log on stderr. Bits: 1 items, 2 existing mappings, 4 the table after each region, 8 maps and unmaps, 0x10 launches, 0x20 copies, 0x40 items that are not mapped";
    }
    "Kernels on a CPU", "[teams.md](teams.md#settings) says how these apply, and how to set one for a single device." {
        OMP_NUM_TEAMS = "",
            "The teams of a region that has no such clause. On a GPU, the most";
        OMP_TEAMS_THREAD_LIMIT = "",
            "The most threads in each of them, on a GPU too";
        OMP_NUM_THREADS = "",
            "The threads of a parallel region. A list turns nesting on";
        OMP_THREAD_LIMIT = "",
            "The most threads in a team";
        OMP_STACKSIZE = "8 MiB for a fibre",
            "The stack of every thread, wherever the kernel is launched from. Without it, a thread that is no fibre has at least half of `ulimit -s`, taken as 8 to 256 MiB";
        KMP_STACKSIZE = "",
            "The same, and wins over it";
        OMP_DYNAMIC = "`false`",
            "Kernels can read it, but teams do not shrink";
        OMP_MAX_TASK_PRIORITY = "`0`",
            "Kernels can read it, but priorities are ignored";
        OMP_SCHEDULE = "",
            "As on the host";
        OMP_MAX_ACTIVE_LEVELS = "",
            "As on the host";
        OMP_NESTED = "",
            "As on the host";
        OMP_CANCELLATION = "",
            "As on the host";
        OMP_ALLOCATOR = "",
            "As on the host";
    }
    "GPUs", "" {
        DAVIT_CUDA_STAGING = "`all` with four cores, else `small`",
            "Which pageable copies use Davit's pinned buffers: `off`, `small` or `all`";
        DAVIT_CUDA_PIN_MAPPED = "`0`",
            "`1` pins host ranges of 256 KiB or more while they are mapped";
        LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS = "`0`",
            "The same";
        LIBOMPTARGET_STACK_SIZE = "The driver's",
            "Each thread's stack";
        LIBOMPTARGET_HEAP_SIZE = "The driver's",
            "The heap behind `malloc` in kernels";
        LIBOMPTARGET_SHARED_MEMORY_SIZE = "`0`",
            "The least dynamic shared memory of an OpenMP kernel";
        OMP_WAIT_POLICY = "",
            "`passive` makes a thread that waits for a GPU sleep instead of spinning";
    }
    "Isolated devices", "These have the names that Intel's runtime gave them. A size is in KiB unless it says B, M, G or T." {
        MIC_ENV_PREFIX = "The host's environment",
            "With the value `P`, the process gets only `P_NAME` as `NAME`. For device n, `P_n_NAME` and `P_n_ENV=\"A=1\\|B=2\"` win";
        MIC_LD_LIBRARY_PATH = "",
            "Comes first in its `LD_LIBRARY_PATH`";
        MIC_STACKSIZE = "12M, or the host's limit if more",
            "The stack of a kernel's first thread: 16K to 1G, in steps of 4K. `OMP_STACKSIZE` wins if it is larger";
        MIC_BUFFERSIZE = "`0`",
            "Device memory that has its pages from the start, and keeps them";
        MIC_USE_2MB_BUFFERS = "Never",
            "Device memory from this size up asks for huge pages. Linux's `shmem_enabled` has to allow them";
        MIC_PROXY_IO = "`1`",
            "`0` discards kernels' output";
        MIC_PROXY_FS_ROOT = "The host's",
            "Its working directory";
        OFFLOAD_ACTIVE_WAIT = "`1`",
            "`0` makes both sides sleep at once, instead of polling for about 50 µs";
    }
    "Intel's API", "" {
        OFFLOAD_DEVICES = "All that are not GPUs",
            "Which of `DAVIT_DEVICES` this API has, in order and with any cores: `1,0[4,8-11]` or `none`. A bad list gives a warning and no device";
        OFFLOAD_INIT = "`on_offload_all`",
            "When devices load images: `on_start` at registration, `on_offload` each at its first use, or all at the first";
        OFFLOAD_REPORT = "`0`",
            "1 prints each offload's times, 2 also its bytes, 3 also its phases and variables";
        H_TRACE = "`0`",
            "1 prints a line for each offload, 2 for each phase";
        H_TIME = "`0`",
            "1 prints at exit the CPU's frequency, and Intel's 20 host and 9 device phases for each source line. Those that Davit lacks are 0";
    }
    "Set by other software", "Davit reads these to learn about its surroundings." {
        OMPI_COMM_WORLD_RANK = "",
            "The rank in the job, from Open MPI";
        PMIX_RANK = "",
            "The rank in the job, from PMIx";
        PMI_RANK = "",
            "The rank in the job, from MPICH";
        SLURM_PROCID = "",
            "The rank in the job, from Slurm";
        OMPI_COMM_WORLD_LOCAL_RANK = "",
            "The rank on this machine, from Open MPI";
        MV2_COMM_WORLD_LOCAL_RANK = "",
            "The rank on this machine, from MVAPICH";
        MPI_LOCALRANKID = "",
            "The rank on this machine, from MPICH";
        PALS_LOCAL_RANKID = "",
            "The rank on this machine, from Cray's PALS";
        SLURM_LOCALID = "",
            "The rank on this machine, from Slurm";
        OMP_PROC_BIND = "",
            "If it is set, the host's OpenMP runtime may have narrowed the first thread's cores";
        OMP_PLACES = "",
            "If it is set, the host's OpenMP runtime may have narrowed the first thread's cores";
        KMP_AFFINITY = "",
            "If it is set, the host's OpenMP runtime may have narrowed the first thread's cores";
        GOMP_CPU_AFFINITY = "",
            "If it is set, the host's OpenMP runtime may have narrowed the first thread's cores";
        OMP_TOOL_LIBRARIES = "",
            "If it is set, there may be an OMPT tool";
        CUDA_VISIBLE_DEVICES = "",
            "Named in the error when there is no GPU";
        PERF_BUILDID_DIR = "",
            "Under `perf record`, images' files are kept there";
        LD_PRELOAD = "",
            "Shows Valgrind. `davit run` adds to it";
        LD_LIBRARY_PATH = "",
            "`davit run` and `MIC_LD_LIBRARY_PATH` add to it";
        ASAN_OPTIONS = "",
            "`davit run` adds to it";
        DAVIT_GCC = "`0`; `1` under `davit run`",
            "Whether Davit takes [gcc's constructs](gcc.md) from libgomp";
        DAVIT_RUN_ID = "",
            "Set by `davit run`, so that the programs of one run share a trace";
        DAVIT_CHECK_FOLDER = "",
            "Set by `davit run --check`, which collects its programs' reports there";
    }
}

/// The sections of the manual's page, in Markdown.
pub fn manual() -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for (title, note, variables) in SECTIONS {
        writeln!(text, "\n## {title}\n")?;
        if !note.is_empty() {
            writeln!(text, "{note}\n")?;
        }
        writeln!(text, "| Variable | Default | Meaning |\n|---|---|---|")?;
        for Variable { name, default, meaning } in *variables {
            writeln!(text, "| `{name}` | {default} | {meaning} |")?;
        }
    }
    Ok(text)
}
