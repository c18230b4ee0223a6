"""Sets the densities of `costate train` beside those of two peers that get as much CPU time.

`make compare` runs it, and docs/performance.md gives the method.
"""

import argparse
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from density_peers import mixture, spline_flow
from tables import ROOT, TABLES, write_table


@dataclass(frozen=True)
class Fit:
    loss: float
    seconds: float
    cpu_seconds: float


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fit(program: Path, training: Path, test: Path, seed: int) -> Fit:
    def run(*arguments: object) -> str:
        command = [str(part) for part in (program, *arguments, "--devices", "cpu")]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode != 0:
            sys.exit(finished.stderr)
        return finished.stdout

    model = training.with_suffix(".safetensors")
    start, cpu_start = time.perf_counter(), cpu_seconds_of_children()
    summary = run("train", training, "--out", model, "--seed", seed)
    seconds, cpu_seconds = time.perf_counter() - start, cpu_seconds_of_children() - cpu_start
    loss = -statistics.fmean(map(float, run("score", model, test).split()))
    print(f"  {summary.strip()}. Test: {loss:.3f}, {seconds:.1f} s", file=sys.stderr, flush=True)
    return Fit(loss, seconds, cpu_seconds)


def table_row(program: Path, name: str, seeds: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        files = write_table(name, Path(folder))
        fits = [fit(program, *files, seed) for seed in range(seeds)]
        training, test = (np.loadtxt(file, delimiter=",", skiprows=1) for file in files)
    budget = max(own.cpu_seconds for own in fits)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        jobs = [pool.apply_async(peer, (training, test, budget)) for peer in (mixture, spline_flow)]
        peers = [f"{job.get():.2f}" for job in jobs]
    cells = [
        f"`{name}`",
        f"{len(training):,} × {training.shape[1]}",
        ", ".join(f"{own.loss:.2f}" for own in fits),
        *peers,
        f"{max(own.seconds for own in fits):.0f} s",
        f"{budget:.0f} s",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(TABLES)}")
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/costate")
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 11), help="of costate")
    arguments = parser.parse_args()
    for name in set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {name!r}")
    print("| Table | Training rows × columns | costate | Mixture | Spline flow | Time | CPU time |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.tables or TABLES:
        print(table_row(arguments.program, name, arguments.seeds), flush=True)


if __name__ == "__main__":
    main()
