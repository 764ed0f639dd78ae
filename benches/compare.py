#!/usr/bin/env python3
"""Run the yardstick on LLVM 22's libomptarget and on Davit, in turn.

Prints nanoseconds per operation on each, the median speed-up and its target
from targets.tsv. Exits 1 if a target is missed or a result is wrong.
"""

import argparse
import csv
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runs import HERE, Env, Pair, alternate, build, environments, numbers, wall_ns


@dataclass
class Row:
    case: str
    threads: str
    mappings: str
    against: str
    target: str

    def measure(self, binary: str, env: Env, threads: str) -> float:
        if self.case == "startup":
            return statistics.mean(wall_ns([binary, self.case], env) for _ in range(10))
        return numbers([binary, self.case, threads, self.mappings], env)[0]

    def compare(self, binary: str, llvm: Env, davit: Env, rounds: int) -> Pair:
        base = (llvm, self.threads) if self.against == "llvm" else (davit, "1")
        ours = partial(self.measure, binary, davit, self.threads)
        return alternate(partial(self.measure, binary, *base), ours, rounds)


def read_rows() -> list[Row]:
    with (HERE / "targets.tsv").open() as file:
        return [Row(**row) for row in csv.DictReader(file, delimiter="\t")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libdir", type=Path, help="PREFIX/lib/davit")
    parser.add_argument("cases", nargs="*", help="only these cases")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    rows = [row for row in read_rows() if not args.cases or row.case in args.cases]
    if unknown := set(args.cases) - {row.case for row in rows}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    llvm, davit = environments(args.libdir)
    binary, missed = build("yardstick"), 0
    print(f"{'case, threads, mappings':<40}{'baseline ns':>13}{'ns':>13}{'ratio':>9}{'target':>8}")
    for row in rows:
        pair, target = row.compare(binary, llvm, davit, args.rounds), float(row.target)
        name = f"{row.case} {row.threads} {row.mappings} against {row.against}"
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
