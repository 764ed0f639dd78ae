#!/usr/bin/env python3
"""Measure the figures in docs/performance.md, and rewrite its tables and its chart."""

import argparse
import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

import rivals
from compare import Row, read_rows
from runs import (
    BUILD,
    HERE,
    Command,
    Env,
    Pair,
    alternate,
    build,
    build_kernels,
    build_with_davit,
    build_with_gcc,
    cost,
    environments,
    numbers,
    wall_ns,
)

DOCS = HERE.parent / "docs"
PRIVATE_CASES = ["remap", "update", "launch", "alloc", "region", "churn", "insert"]
SIZES = ["10", "1000", "100000", "1000000"]

# A table is its heading and then its rows.
Table = Iterator[list[str]]


def duration(ns: float) -> str:
    units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (0, "ns")]
    scale, unit = next((scale, unit) for scale, unit in units if ns >= scale * 0.9995)
    return f"{ns / (scale or 1):.3g} {unit}"


def first(command: Command, env: Env) -> float:
    return numbers(command, env)[0]


def medians(command: Command, env: Env, rounds: int) -> list[float]:
    return [statistics.median(run) for run in zip(*(numbers(command, env) for _ in range(rounds)))]


def draw(results: list[tuple[Row, Pair]]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "davit"})
    figure, axes = plt.subplots(figsize=(8, 7), layout="constrained")
    names = [f"{row.case}, {row.threads} × {int(row.size):,}" for row, _ in results]
    bars = axes.barh(names, [pair.ratio for _, pair in results], label="measured")
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.plot([float(row.target) for row, _ in results], names, "k|", markersize=14, label="target")
    axes.set(xscale="log", xlim=0.8, xlabel="speed-up over LLVM 22", ylabel="threads × mappings")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(DOCS / "yardstick.svg", metadata={"Date": None, "Creator": None})


def against_targets(size: str, results: list[tuple[Row, Pair]]) -> Table:
    yield ["Case", "Threads", size, "Against", "Baseline", "Davit", "Ratio", "Target"]
    for row, pair in results:
        ratio = f"{pair.ratio:.1f}{'' if pair.ratio >= float(row.target) else ' (short)'}"
        names = [f"`{row.case}`", row.threads, f"{int(row.size):,}", row.against]
        yield [*names, duration(pair.base), duration(pair.ours), ratio, row.target]


@dataclass
class Report:
    llvm: Env
    davit: Env
    rounds: int
    criterion: Path

    def measure(self, program: str) -> list[tuple[Row, Pair]]:
        binary = build(program)
        rows = read_rows(program)
        return [(row, row.compare(binary, self.llvm, self.davit, self.rounds)) for row in rows]

    def yardstick(self) -> Table:
        results = self.measure("yardstick")
        draw([(row, pair) for row, pair in results if row.against == "llvm"])
        return against_targets("Mappings", results)

    def parallel(self) -> Table:
        return against_targets("Elements", self.measure("parallel"))

    def gcc(self) -> Table:
        yield ["Case", "Elements", "libgomp", "Davit", "Ratio"]
        binary = build_with_gcc("parallel")
        library = Path(self.davit["LD_LIBRARY_PATH"]) / "libdavit.so"
        host = {**self.llvm, "OMP_TARGET_OFFLOAD": "default"}
        davit = {**self.davit, "LD_PRELOAD": str(library), "DAVIT_GCC": "1"}
        for case, size in [("teams", 1024), ("teams", 65536), ("teams", 1 << 22), ("reduce", 1024)]:
            command = [binary, case, "1", str(size)]
            pair = alternate(partial(first, command, host), partial(first, command, davit), self.rounds)
            times = duration(pair.base), duration(pair.ours)
            yield [f"`{case}`", f"{size:,}", *times, f"{pair.ratio:.1f}"]

    def barriers(self) -> Table:
        counts = [0, 1, 100]
        yield ["Threads in a team", "No barrier", "One", "A hundred"]
        binary = build("barriers")
        for width in [16, 256, 1024]:
            commands = ([binary, str(width), str(count)] for count in counts)
            times = (medians(command, self.davit, self.rounds)[0] for command in commands)
            yield [f"{width:,}", *map(duration, times)]

    def fortran(self) -> Table:
        yield ["Triad", "Dot product", "Stencil, with `collapse(2)`"]
        binary = build_with_davit(Path(self.davit["LD_LIBRARY_PATH"]), "loops.f90")
        yield [f"{ratio:.2f}" for ratio in medians([binary], self.davit, self.rounds)]

    def threads(self) -> Table:
        yield ["Case", "2 threads", "1,024 threads", "Throughput kept", "With equal tables"]
        binary = build("yardstick", "RUN_MS=500")
        for case in PRIVATE_CASES:
            # Each thread maps eight blocks of its own.
            few, equal, many = (
                partial(first, [binary, case, str(threads), str(mappings)], self.davit)
                for threads, mappings in [(2, 1000), (2, 1000 + 8 * 1022), (1024, 1000)]
            )
            plain, fair = alternate(few, many, self.rounds), alternate(equal, many, self.rounds)
            times = [duration(plain.base), duration(plain.ours)]
            yield [f"`{case}`", *times, f"{plain.ratio:.0%}", f"{fair.ratio:.0%}"]

    def tail(self) -> Table:
        yield ["Threads", "Runtime", "p50", "p99", "p99.9", "Maximum"]
        binary = build("tail")
        for threads in [1, 2, 64, 1024]:
            for name, env in [("LLVM", self.llvm), ("Davit", self.davit)]:
                yield [f"{threads:,}", name, *map(duration, numbers([binary, str(threads)], env))]

    def applications(self) -> Table:
        yield ["Program", "Measure", "LLVM", "Davit", "Ratio"]
        walkers, triad = build("walkers"), [build("triad")]
        runs: list[tuple[str, str, Command, Callable[[Command, Env], float]]] = [
            ("`walkers`, 2 threads", "whole process", [walkers, "2", "400"], wall_ns),
            # With 128, LLVM's library takes about a minute.
            ("`walkers`, 32 threads", "whole process", [walkers, "32", "20"], wall_ns),
            ("`triad`", "whole process", triad, wall_ns),
            ("`triad`", "one kernel", triad, first),
        ]
        for name, what, command, measure in runs:
            base, ours = (partial(measure, command, env) for env in (self.llvm, self.davit))
            pair = alternate(base, ours, self.rounds)
            yield [name, what, duration(pair.base), duration(pair.ours), f"{pair.ratio:.2f}"]

    def diagnostics(self) -> Table:
        yield ["Program", "Option", "Without", "With", "Ratio", "Added for each event"]
        trace = BUILD / "trace.json"
        walkers, triad = (build(name, has_lines=True) for name in ["walkers", "triad"])
        options = {"profile": "1", "trace": str(trace)}

        def afresh(command: Command, env: Env) -> float:
            trace.unlink(missing_ok=True)
            return wall_ns(command, env)

        # A small difference of two drifting times takes many rounds.
        runs = [("walkers", [walkers, "128", "40"], 5), ("triad", [triad], 2)]
        for name, command, repeats in runs:
            afresh(command, {**self.davit, "DAVIT_TRACE": str(trace)})
            events = trace.read_bytes().count(b'"ph":"X"')
            for option, value in options.items():
                envs = [self.davit, {**self.davit, f"DAVIT_{option.upper()}": value}]
                base, ours = (partial(afresh, command, env) for env in envs)
                pair = alternate(base, ours, repeats * self.rounds)
                added = duration(pair.added / events) if name == "walkers" else ""
                times = [duration(pair.base), duration(pair.ours), f"{1 / pair.ratio:.2f}"]
                yield [f"`{name}`", f"`--{option}`", *times, added]

    def checker(self) -> Table:
        yield ["Program", "Alone", "Unmodified", "Instrumented", "Peak MiB of the three"]
        libdir, checked = Path(self.davit["LD_LIBRARY_PATH"]), {**self.davit, "DAVIT_CHECK": "1"}
        cases = {
            "walkers.c": ["128 40"],
            "triad.c": [""],
            "kernels.cu": ["saxpy 16777216", "series 1048576", "stencil 4096", "product 512"],
        }
        for source, all_arguments in cases.items():
            plain, instrumented = (build_with_davit(libdir, source, *it) for it in ([], ["--check"]))
            ways = [(plain, self.davit), (plain, checked), (instrumented, checked)]
            for arguments in all_arguments:
                words = arguments.split()
                rounds = [[cost([it, *words], env) for it, env in ways] for _ in range(3)]
                alone = statistics.median(run[0][0] for run in rounds)
                ratios = (statistics.median(run[i][0] / run[0][0] for run in rounds) for i in (1, 2))
                peaks = ", ".join(f"{mib:.0f}" for _, mib in rounds[0])
                name = f"`{Path(source).stem} {arguments}".strip() + "`"
                yield [name, duration(alone), *(f"{ratio:.1f}" for ratio in ratios), peaks]

    def kernels(self) -> Table:
        yield ["Case", "Size", "`omp parallel for`", "Kernel", "Kernel's time over the loop's"]
        binary = build_kernels(Path(self.davit["LD_LIBRARY_PATH"]))
        cases = [("saxpy", 1 << 16), ("saxpy", 1 << 20), ("saxpy", 1 << 24), ("series", 1 << 20)]
        for name, size in [*cases, ("stencil", 1024), ("stencil", 4096), ("product", 512)]:
            runs = [numbers([binary, name, str(size)], self.davit) for _ in range(self.rounds)]
            times = (duration(statistics.median(side)) for side in zip(*runs))
            ratio = statistics.median(kernel / loop for loop, kernel in runs)
            yield [f"`{name}`", f"{size:,}", *times, f"{ratio:.2f}"]

    def rivals(self) -> Table:
        yield ["Kernel", "Davit", "Intel", "PoCL", "Speed-up over the faster"]
        for header in ["kernels.h", "more.h"]:
            found = rivals.compare(Path(self.davit["LD_LIBRARY_PATH"]), header, self.rounds // 3 | 1)
            for name, (*times, speed_up) in found.items():
                yield [f"`{name}`", *(duration(time) for time in times), f"{speed_up:.2f}"]
            mean = statistics.geometric_mean(row[-1] for row in found.values())
            yield [f"**Geometric mean of `{header}`**", "", "", "", f"**{mean:.2f}**"]

    def launches(self) -> Table:
        yield ["An empty `<<<1, 1>>>`, for its caller", "With `cudaStreamSynchronize`"]
        binary = build_kernels(Path(self.davit["LD_LIBRARY_PATH"]))
        yield [duration(ns) for ns in medians([binary, "launch"], self.davit, self.rounds)]

    def isolated(self) -> Table:
        yield ["Operation", "`cpu`", "`isolated`", "Speed on `isolated`"]
        command = [build("round_trip")]
        settings = [{**self.davit, "DAVIT_DEVICES": kind} for kind in ["cpu", "isolated"]]
        rounds = [[numbers(command, env) for env in settings] for _ in range(self.rounds)]
        for column, name in enumerate(["An empty kernel", "64 MiB in and out"]):
            pairs = [(cpu[column], isolated[column]) for cpu, isolated in rounds]
            times = (duration(statistics.median(side)) for side in zip(*pairs))
            yield [name, *times, f"{statistics.median(a / b for a, b in pairs):.0%}"]

    def memory(self) -> Table:
        yield ["Peak resident memory of `yardstick`", "LLVM", "Davit", "Target"]
        binary = build("yardstick")
        for arguments, target in [("startup", 10), ("lookup 1 1000000", 450)]:
            command = ["/usr/bin/time", "-f", "%M", "-o", "/dev/stdout", "-a", binary]
            peaks = (numbers(command + arguments.split(), e)[-1] for e in (self.llvm, self.davit))
            yield [f"`{arguments}`", *(f"{kib / 1024:,.0f} MiB" for kib in peaks), f"{target} MiB"]

    def soak(self) -> Table:
        minutes = [1, 2, 4, 6, 8, 10]
        yield ["Minutes of `insert` on 64 threads", *map(str, minutes)]
        command = [build("yardstick", "RUN_MS=602000"), "insert", "64", "1000"]
        with subprocess.Popen(command, env=self.davit, stdout=subprocess.DEVNULL) as process:
            start, sizes = time.monotonic(), []
            for minute in minutes:
                time.sleep(start + 60 * minute - time.monotonic())
                pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                sizes.append(f"{pages / 256:.1f} MiB")
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        yield ["Resident", *sizes]

    def floor(self) -> Table:
        yield ["One atomic", "One cache miss", "`malloc` and `free`", "`memcpy` of 64 MiB, twice"]
        yield [duration(ns) for ns in medians([build("floor")], self.davit, 3)]

    def estimates(self) -> dict[str, str]:
        """The medians of the last `cargo bench`, by benchmark."""
        found = {}
        for run in self.criterion.glob("**/new"):
            name = json.loads((run / "benchmark.json").read_text())["full_id"]
            median = json.loads((run / "estimates.json").read_text())["median"]
            found[name] = duration(median["point_estimate"])
        return found

    def table(self) -> Table:
        yield ["Operation", "Threads", "Structure", *(f"{int(size):,}" for size in SIZES)]
        found = self.estimates()
        counts = {int(name.rsplit("x", 1)[1]) for name in found if name.startswith("get/")}
        for operation in ["get", "insert+remove"]:
            for threads in sorted(counts):
                for rival in ["davit", "mutex", "rwlock", "skiplist"]:
                    times = (found[f"{operation}/{rival}/{size}x{threads}"] for size in SIZES)
                    yield [operation, str(threads), rival, *times]

    def calls(self) -> Table:
        yield ["Call", *(f"{int(size):,}" for size in SIZES)]
        found = self.estimates()
        for name in sorted(name.removesuffix("/10") for name in found if name.endswith("/10")):
            yield [name.replace("/", ": "), *(found[f"{name}/{size}"] for size in SIZES)]

    def queues(self) -> Table:
        yield ["Call", "Time"]
        for name, median in sorted(self.estimates().items()):
            if name.count("/") == 1:
                yield [name.replace("/", ": "), median]

    def callers(self) -> Table:
        counts = ["1", "2", "64", "1024"]
        yield ["Threads", *(f"{int(count):,}" for count in counts)]
        found = self.estimates()
        for name in ["submit and wait", "map+unmap, 4 MiB"]:
            yield [name, *(found[f"c threads/{name}/{count}"] for count in counts)]


def main() -> None:
    page = DOCS / "performance.md"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libdir", type=Path, help="PREFIX/lib/davit")
    parser.add_argument("tables", nargs="*", help="only these tables")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--criterion", type=Path, default=HERE.parent / "target/criterion")
    args = parser.parse_args()
    names = re.findall(r"<!-- table: (\w+) -->", page.read_text())
    if unknown := set(args.tables) - set(names):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")

    report = Report(*environments(args.libdir), args.rounds, args.criterion)
    for name in args.tables or names:
        heading, *rows = getattr(report, name)()
        lines = [f"| {' | '.join(row)} |\n" for row in [heading, ["---"] * len(heading), *rows]]
        text = f"<!-- table: {name} -->\n{''.join(lines)}"
        print(text, flush=True)
        page.write_text(re.sub(rf"<!-- table: {name} -->\n(\|.*\n)*", text, page.read_text()))


if __name__ == "__main__":
    main()
