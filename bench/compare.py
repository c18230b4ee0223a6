"""Times costate beside Diffrax, torchdiffeq and Boost.Odeint, and prints a table of ratios.

`make compare` runs it, and docs/performance.md gives the method.
"""

import argparse
import importlib.util
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

from problem import Problem, Step, write_copies

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ("spiral", "residual32", "residual256", "cnf2d", "cnf6d", "cnf43d", "lorenz")
# cnf2d's rows 128 times over, which fill a GPU. It runs only when it is named.
LARGE = "cnf2d_large"
TOLERANCES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
# The library's default, and the trainer's.
OWN_STRATEGIES = ("checkpointed", "discrete")
MOST_ERROR = 1e-3
SHORTEST_TIMING = 0.5


@dataclass(frozen=True)
class Timing:
    seconds: float
    error: float


Timer = Callable[[], Timing]
Peers = dict[str, ModuleType]


@dataclass(frozen=True)
class Entry:
    """One library's way to solve a workload, and what its first run gave."""

    label: str
    timer: Timer
    first: Timing


def enter(label: str, tolerance: float, timer: Timer) -> Entry:
    entry = Entry(f"{label} at {tolerance:g}", timer, timer())
    note = f"{entry.label}: {1e3 * entry.first.seconds:.4g} ms, error {entry.first.error:.1e}"
    print(" ", note, file=sys.stderr, flush=True)
    return entry


def time_case(programs: Path, case: str, arguments: list[str], tolerance: float) -> Timing:
    """Runs a case of bench_workloads. One that fails to solve has an infinite error."""
    command = [
        str(programs / "bench_workloads"),
        f"--benchmark_filter=^{case}/",
        f"--benchmark_min_time={SHORTEST_TIMING}",
        "--benchmark_format=json",
        f"--tolerance={tolerance}",
        *arguments,
    ]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode != 0:
        sys.exit(f"compare: {case} could not run. {finished.stderr}")
    (result,) = json.loads(finished.stdout)["benchmarks"]
    return Timing(result["real_time"] / 1e3, result.get("error", math.inf))


def time_step(problem: Problem, step: Step) -> Timing:
    start = time.perf_counter()
    gradient, runs = step(), 1
    while time.perf_counter() - start < SHORTEST_TIMING:
        gradient, runs = step(), runs + 1
    return Timing((time.perf_counter() - start) / runs, problem.error_of(gradient))


def loosest_accurate(label: str, timer_for: Callable[[float], Timer], bar: float) -> Entry | None:
    """Walks from 1e-4 to the edge of accuracy. It gives up on what is well slower than `bar`."""
    place = TOLERANCES.index(1e-4)
    entry = enter(label, TOLERANCES[place], timer_for(TOLERANCES[place]))
    if entry.first.error <= MOST_ERROR:
        for tolerance in reversed(TOLERANCES[:place]):
            looser = enter(label, tolerance, timer_for(tolerance))
            if not looser.first.error <= MOST_ERROR:
                break
            entry = looser
        return entry
    for tolerance in TOLERANCES[place + 1 :]:
        if entry.first.seconds > 1.25 * bar:
            break
        entry = enter(label, tolerance, timer_for(tolerance))
        if entry.first.error <= MOST_ERROR:
            return entry
    return None


def fastest(library: str, strategies: Iterable[str], timer: Callable[[str, float], Timer]) -> Entry:
    best = None
    for strategy in strategies:
        bar = best.first.seconds if best else math.inf
        entry = loosest_accurate(f"{library} {strategy}", partial(timer, strategy), bar)
        if entry and entry.first.seconds < bar:
            best = entry
    if best is None:
        sys.exit(f"compare: {library} reached no error of {MOST_ERROR:g}.")
    return best


def gradient_entries(programs: Path, peers: Peers, folder: Path, on_gpu: bool) -> list[list[Entry]]:
    """Each of costate's strategies, followed by the peers' fastest."""
    problem = Problem.read(folder)
    arguments = ["--devices", "cuda:0" if on_gpu else "cpu", str(folder.parent)]

    def own(strategy: str, tolerance: float) -> Timer:
        return partial(time_case, programs, f"{problem.name}/{strategy}", arguments, tolerance)

    def peer(prepare: Callable[..., Step], strategy: str, tolerance: float) -> Timer:
        step = prepare(problem, strategy, tolerance, on_gpu)
        try:
            step()  # Warms up, as costate's cases do.
        except RuntimeError as error:
            print(f"  {strategy} failed: {str(error)[-200:]}", file=sys.stderr)
            return lambda: Timing(math.inf, math.inf)
        return partial(time_step, problem, step)

    others = [
        fastest(name, module.STRATEGIES, partial(peer, module.prepare))
        for name, module in peers.items()
    ]
    return [[fastest("costate", [strategy], own), *others] for strategy in OWN_STRATEGIES]


def lorenz_entries(programs: Path) -> list[list[Entry]]:
    """At one tolerance, and then with costate's as loose as leaves it no less accurate."""
    arguments = ["--devices", "cpu", str(ROOT / "bench/workloads")]

    def side(label: str, case: str, tolerance: float) -> Entry:
        return enter(label, tolerance, partial(time_case, programs, case, arguments, tolerance))

    odeint = side("Odeint", "lorenz/odeint", 1e-8)
    own = {t: side("costate", "lorenz/costate", t) for t in (1e-7, 5e-8, 3e-8, 2e-8, 1e-8, 3e-9)}
    as_accurate = [entry for entry in own.values() if entry.first.error <= odeint.first.error]
    if not as_accurate:
        sys.exit("compare: costate did not reach Odeint's error on lorenz.")
    return [[own[1e-8], odeint], [as_accurate[0], odeint]]


def table_row(name: str, entries: list[Entry], rounds: int) -> str:
    # Taking turns gives all of them the same share of whatever else the machine is doing.
    turns = [[entry.timer().seconds for entry in entries] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*turns, strict=True)]
    best = min(range(1, len(entries)), key=lambda i: medians[i])
    ratios = [turn[best] / turn[0] for turn in turns]
    cells = [
        f"{entry.label}: {1e3 * seconds:.4g} ms, {entry.first.error:.1e}"
        for entry, seconds in zip(entries, medians, strict=True)
    ]
    ratio = f"**{medians[best] / medians[0]:.1f}×** ({min(ratios):.1f} to {max(ratios):.1f})"
    row = f"| {name} | {ratio} | {cells[0]} | {'; '.join(cells[1:])} |"
    print(row, file=sys.stderr, flush=True)
    return row


def find_folder(name: str, first: Path | None) -> Path:
    made = ROOT / "build/workloads"
    if name == LARGE:
        return write_copies(find_folder("cnf2d", first), 128, made / "large")
    for folder in (first, ROOT / "bench/workloads", made):
        if folder and (folder / name).is_dir():
            return folder / name
    print(f"Training {name} and finding its gradient, once.", file=sys.stderr, flush=True)
    # Imported only here, because they need PyTorch.
    if name == "cnf43d":
        importlib.import_module("wide_flow").write_wide_flow(made / name)
    else:
        importlib.import_module("residual_fit").write_residual_fit(made / name)
    return made / name


def installed_peers() -> Peers:
    return {
        name: importlib.import_module(f"in_{name.lower()}")
        for name in ("Diffrax", "torchdiffeq")
        if importlib.util.find_spec(name.lower())
    }


def all_have_a_gpu(programs: Path, peers: Peers) -> bool:
    listed = subprocess.run([programs / "costate", "devices"], capture_output=True, text=True)
    have = {name: module.has_gpu() for name, module in peers.items()}
    have["costate"] = "cuda:0" in listed.stdout
    if any(have.values()) and not all(have.values()):
        lacking = " and ".join(library for library, has in have.items() if not has)
        print(f"Using the CPU, because {lacking} found no GPU.", file=sys.stderr)
    return all(have.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"some of {', '.join(WORKLOADS)}, {LARGE}")
    parser.add_argument("--programs", type=Path, default=ROOT / "build/bin", help="costate's")
    parser.add_argument("--folder", type=Path, help="where to look for workloads first")
    parser.add_argument("--rounds", type=int, default=5, help="timings of each library's best")
    parser.add_argument(
        "--prepare", action="store_true", help="only make the workloads and fill JAX's cache"
    )
    arguments = parser.parse_args()
    for name in set(arguments.workloads) - {*WORKLOADS, LARGE}:
        parser.error(f"there is no workload {name!r}")
    if arguments.folder and not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    peers = installed_peers()
    if not peers:
        sys.exit("compare: this Python has neither Diffrax nor torchdiffeq.")
    if arguments.prepare:
        for name in set(arguments.workloads) - {"lorenz"}:
            problem = Problem.read(find_folder(name, arguments.folder))
            if diffrax := peers.get("Diffrax"):
                for strategy in diffrax.STRATEGIES:
                    diffrax.prepare(problem, strategy, TOLERANCES[0], diffrax.has_gpu())
        return

    gpu = all_have_a_gpu(arguments.programs, peers)
    rows = [
        "| Workload | Against the best peer | costate: time, error | Peers |\n|---|---|---|---|"
    ]
    print(rows[0], file=sys.stderr)
    for name in arguments.workloads or WORKLOADS:
        print(name, file=sys.stderr, flush=True)
        if name == "lorenz":
            labels = ("`lorenz`", "`lorenz`, equal error")
            pairs = zip(labels, lorenz_entries(arguments.programs), strict=True)
            rows += [table_row(label, entries, arguments.rounds) for label, entries in pairs]
        else:
            folder = find_folder(name, arguments.folder)
            on_gpu = gpu and not Problem.read(folder).fits_paths
            lineups = gradient_entries(arguments.programs, peers, folder, on_gpu)
            label = f"`{name}`" + (", one GPU" if on_gpu else "")
            rows += [table_row(label, entries, arguments.rounds) for entries in lineups]
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
