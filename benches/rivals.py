"""Runs the same kernels on Davit, on Intel's OpenCL CPU runtime and on PoCL, on one core."""

import math
import os
import statistics
import subprocess
from pathlib import Path

from runs import BUILD, HERE, TIME_LIMIT_S, Env, build_with_davit

# Where `scripts/setup bench` installs them.
INTEL, POCL = (HERE.parent / "build/rivals" / name for name in ["intel", "pocl"])
SOURCES = HERE / "programs/rivals"


def run(binary: str, env: Env) -> dict[str, tuple[float, float]]:
    """Each kernel's nanoseconds and checksum."""
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), binary]
    output = subprocess.check_output(command, env={**os.environ, **env}, timeout=TIME_LIMIT_S)
    lines = (line.split() for line in output.decode().splitlines())
    return {name: (float(ms) * 1e6, float(checksum)) for name, ms, checksum in lines}


def compare(libdir: Path, header: str, rounds: int) -> dict[str, list[float]]:
    """Each kernel's median times on the three, and then the median speed-up over the faster rival."""
    kernels, opencl = f'-DKERNELS="{SOURCES / header}"', str(BUILD / "opencl")
    davit = build_with_davit(libdir, "rivals/main.cpp", kernels, "-xcuda")
    loader = [str(POCL / "lib/libOpenCL.so.1"), f"-Wl,-rpath,{POCL}/lib"]
    flags = ["-O2", "-std=c++20", "-DOPENCL", kernels, f"-I{INTEL}/include"]
    subprocess.run(["clang++-22", *flags, SOURCES / "main.cpp", *loader, "-o", opencl], check=True)
    intel = {"OCL_ICD_VENDORS": f"{INTEL}/etc/OpenCL/vendors", "LD_LIBRARY_PATH": f"{INTEL}/lib"}
    pocl = {
        "OCL_ICD_VENDORS": f"{POCL}/etc/OpenCL/vendors",
        "PATH": f"{POCL}/bin:{os.environ['PATH']}",
        "POCL_CACHE_DIR": str(BUILD / "pocl"),
        "POCL_CPU_MAX_CU_COUNT": "1",
    }
    runs = [[run(davit, {}), run(opencl, intel), run(opencl, pocl)] for _ in range(rounds)]
    found = {}
    for name in runs[0][0]:
        if not all(math.isclose(a[name][1], b[name][1], rel_tol=1e-3) for a, b, _ in runs):
            raise SystemExit(f"{name} gives another result than on Intel's runtime")
        times = [[side[name][0] for side in sides] for sides in runs]
        speed_up = statistics.median(min(rivals) / ours for ours, *rivals in times)
        found[name] = [*(statistics.median(side) for side in zip(*times)), speed_up]
    return found
