"""Building the programs, and running them on LLVM's libomptarget and on Davit."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build" / "bench"
SONAME = "libomptarget.so.22.1"
FLAGS = ["-O2", "-Wall", "-Werror", "-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu"]
TIME_LIMIT_S = 120

Env = dict[str, str]
Command = list[str]


def build(name: str, *defines: str, has_lines: bool = False) -> str:
    """Compiles a program once for both libraries, and returns its path."""
    BUILD.mkdir(parents=True, exist_ok=True)
    binary = BUILD / "-".join([name, *defines, *["lines"] * has_lines])
    source = HERE / "programs" / f"{name}.c"
    options = [f"-D{define}" for define in defines] + ["-g1"] * has_lines
    subprocess.run(["clang-22", *FLAGS, *options, source, "-o", binary, "-lm"], check=True)
    return str(binary)


def build_with_gcc(name: str) -> str:
    BUILD.mkdir(parents=True, exist_ok=True)
    source, binary = HERE / "programs" / f"{name}.c", BUILD / f"{name}-gcc"
    subprocess.run(["gcc", "-O2", "-fopenmp", source, "-o", binary, "-lm"], check=True)
    return str(binary)


def build_with_davit(libdir: Path, name: str, *flags: str) -> str:
    """Compiles a program with the `davit` that `libdir` belongs to."""
    BUILD.mkdir(parents=True, exist_ok=True)
    davit, source = libdir.resolve().parents[1] / "bin" / "davit", HERE / "programs" / name
    binary = BUILD / (source.stem + ("-instrumented" if "--check" in flags else "-davit"))
    subprocess.run([davit, "cc", "-O3", *flags, source, "-o", binary, "-lm"], check=True)
    return str(binary)


def build_kernels(libdir: Path) -> str:
    return build_with_davit(libdir, "kernels.cu", "-march=native", "-Wall", "-Werror")


def environments(libdir: Path) -> tuple[Env, Env]:
    """LLVM's, and that of the library in `libdir`."""
    if not (libdir / SONAME).exists():
        raise SystemExit(f"no {SONAME} in {libdir}")
    llvm = {**os.environ, "OMP_TARGET_OFFLOAD": "mandatory", "LD_LIBRARY_PATH": ""}
    # libomp warns that it cannot form the teams that some programs ask for.
    llvm["KMP_WARNINGS"] = "0"
    return llvm, {**llvm, "LD_LIBRARY_PATH": str(libdir.resolve())}


def numbers(command: Command, env: Env) -> list[float]:
    """What a program prints. It fails if its results were wrong."""
    output = subprocess.check_output(command, env=env, timeout=TIME_LIMIT_S)
    return [float(word) for word in output.split()]


def wall_ns(command: Command, env: Env) -> float:
    """The time for a whole process."""
    start = time.perf_counter_ns()
    # A timeout would make this poll, and round the time up.
    subprocess.run(command, env=env, check=True, capture_output=True)
    return time.perf_counter_ns() - start


@dataclass
class Pair:
    """Median times, and the medians of their ratio and difference round by round."""

    base: float
    ours: float
    ratio: float
    added: float


def alternate(base: Callable[[], float], ours: Callable[[], float], rounds: int) -> Pair:
    """Takes turns, so that both sides see the same state of the machine."""
    times = [(base(), ours()) for _ in range(rounds)]
    return Pair(
        statistics.median(b for b, _ in times),
        statistics.median(o for _, o in times),
        statistics.median(b / o for b, o in times),
        statistics.median(o - b for b, o in times),
    )


def cost(command: Command, env: Env) -> tuple[float, float]:
    """The nanoseconds of a whole process, and its peak resident MiB."""
    peak = BUILD / "peak.txt"
    ns = wall_ns(["/usr/bin/time", "-f", "%M", "-o", str(peak), *command], env)
    return ns, int(peak.read_text()) / 1024
