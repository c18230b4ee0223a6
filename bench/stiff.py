"""Times the stiff methods beside CVODES and Diffrax's Kvaerno5, and prints a table of ratios.

`make compare-stiff` runs it, and docs/performance.md gives the method.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import stiff_in_diffrax
from compare import ROOT, Entry, Timer, Timing, enter, table_row

CASES = (("robertson", 1024), ("hires", 1024), ("robertson", 1), ("hires", 1), ("brusselator", 1))
TOLERANCES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 3e-8, 1e-8, 1e-9)
MOST_ERROR = 1e-5


def run_program(program: Path, *arguments: object) -> str:
    command = [str(program), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def time_program(program: Path, name: str, rows: int, solver: str, tolerance: float) -> Timing:
    return Timing(*map(float, run_program(program, name, rows, solver, tolerance).split()))


def loosest(label: str, timer: Callable[[float], Timing], error: Callable[[float], float]) -> Entry:
    """Errors can cancel by luck, so the next tighter tolerance must be accurate too."""
    accurate = None
    for tolerance in TOLERANCES:
        if not error(tolerance) <= MOST_ERROR:
            accurate = None
        elif accurate is None:
            accurate = tolerance
        else:
            chosen: Timer = partial(timer, accurate)
            return enter(label, accurate, chosen)
    sys.exit(f"stiff: {label} reached no error of {MOST_ERROR:g}.")


def in_program(program: Path, name: str, rows: int, solver: str) -> Entry:
    def error(tolerance: float) -> float:
        return float(run_program(program, name, rows, solver, tolerance, "error"))

    return loosest(solver, partial(time_program, program, name, rows, solver), error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/bench_stiff")
    parser.add_argument("--rounds", type=int, default=5, help="timings of each library's best")
    arguments = parser.parse_args()

    lines = [
        "| Problem | Against the best peer | costate: time, error | Peers |\n|---|---|---|---|"
    ]
    for name, rows in CASES:
        problem = json.loads(run_program(arguments.program, name, rows))
        entry = partial(in_program, arguments.program, name, rows)
        for gradient in (False, True):
            solvers = ("cvodes-sensitivities", "cvodes-adjoint") if gradient else ("cvodes",)
            peers = [min(map(entry, solvers), key=lambda each: each.first.seconds)]
            # Diffrax has no banded matrices.
            if name != "brusselator":
                diffrax = stiff_in_diffrax.Solver(name, problem, gradient)
                peers.append(loosest("Kvaerno5", diffrax.time, diffrax.error))
            label = f"`{name}`, {rows} row{'s' * (rows > 1)}" + ", gradient" * gradient
            own = entry("rosenbrock-checkpointed" if gradient else "rosenbrock")
            lines.append(table_row(label, [own, *peers], arguments.rounds))
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
