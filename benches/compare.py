#!/usr/bin/env python3
"""Run a yardstick on LLVM 22's libomptarget and on Davit, in turn.

Prints nanoseconds per operation on each, the median speed-up and its target
from the program's table. Exits 1 if a target is missed or a result is wrong.
"""

import argparse
import csv
import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runs import HERE, Env, Pair, alternate, build, environments, numbers, wall_ns


@dataclass
class Row:
    case: str
    threads: str
    size: str
    against: str
    target: str

    def measure(self, binary: str, env: Env, threads: str) -> float:
        if self.case == "startup":
            return statistics.mean(wall_ns([binary, self.case], env) for _ in range(10))
        return numbers([binary, self.case, threads, self.size], env)[0]

    def measure_rival(self, binary: str, env: Env, threads: str) -> float:
        """LLVM's helper threads fail an assertion now and then, so it gets a second try."""
        try:
            return self.measure(binary, env, threads)
        except subprocess.CalledProcessError:
            return self.measure(binary, env, threads)

    def compare(self, binary: str, llvm: Env, davit: Env, rounds: int) -> Pair:
        base = {
            "llvm": (llvm, self.threads),
            # With its hidden helper threads, LLVM fails an assertion in these cases.
            "llvm-no-helpers": ({**llvm, "LIBOMP_USE_HIDDEN_HELPER_TASK": "0"}, self.threads),
            "one-thread": (davit, "1"),
        }[self.against]
        ours = partial(self.measure, binary, davit, self.threads)
        measure = self.measure if self.against == "one-thread" else self.measure_rival
        return alternate(partial(measure, binary, *base), ours, rounds)


def read_rows(program: str) -> list[Row]:
    with (HERE / f"{program}.tsv").open() as file:
        return [Row(**row) for row in csv.DictReader(file, delimiter="\t")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libdir", type=Path, help="PREFIX/lib/davit")
    parser.add_argument("cases", nargs="*", help="only these cases")
    parser.add_argument("--program", choices=["yardstick", "parallel"], default="yardstick")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    rows = [row for row in read_rows(args.program) if not args.cases or row.case in args.cases]
    if unknown := set(args.cases) - {row.case for row in rows}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    llvm, davit = environments(args.libdir)
    binary, missed = build(args.program), 0
    print(f"{'case, threads, size':<40}{'baseline ns':>13}{'ns':>13}{'ratio':>9}{'target':>8}")
    for row in rows:
        pair, target = row.compare(binary, llvm, davit, args.rounds), float(row.target)
        name = f"{row.case} {row.threads} {row.size} against {row.against}"
        missed += pair.ratio < target
        print(
            f"{name:<40}{pair.base:>13.1f}{pair.ours:>13.1f}{pair.ratio:>8.1f}x{target:>7.1f}x"
            f"{'  short' if pair.ratio < target else ''}",
            flush=True,
        )
    print(f"{len(rows) - missed} of {len(rows)} targets met")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
