"""Measure autonn beside its peers, and print the tables of docs/performance.md.

Results are kept in build/benchmarks.json as they come, so any row can be measured again.
"""

import argparse
import compileall
import contextlib
import fnmatch
import itertools
import json
import sys
import traceback
from pathlib import Path

import report
import timing
from rows import LIMITS, RACES

ROOT = Path(__file__).resolve().parents[2]
RESULTS, CHART = ROOT / "build/benchmarks.json", ROOT / "docs/performance.svg"
CALLS = {"machine": ("machine.measure",), **LIMITS}
NAMES = ["machine", *RACES, *LIMITS]
COLUMNS = sorted({label for race in RACES.values() for label in race.entrants})


def select(pattern):
    found = [name for name in NAMES if fnmatch.fnmatch(f"{name}/", f"{pattern}/*")]
    if not found:
        raise argparse.ArgumentTypeError(f"no row is named {pattern}; --list shows the names")
    return found


def process_group(name):
    """Rows in a section share processes, unless their first calls and memory are measured."""
    section = name.split("/")[0]
    return (
        name
        if section in ("real", "real-odd", "step", "odd", "science") or name in CALLS
        else section
    )


def measure(name, workers, only):
    if name in CALLS:
        return workers.run(name, timing.call, *CALLS[name])
    race = RACES[name]
    entrants = {
        label: forms for label, forms in race.entrants.items() if label in (only or [label])
    }
    return timing.race(workers, entrants, race.duration, race.tolerance)


def measure_all(names, only):
    """Yield each name with its figures, or with None where measuring failed."""
    compileall.compile_dir(ROOT / "autonn", quiet=1)  # as pip did for the peers
    for _, group in itertools.groupby(names, process_group):
        with contextlib.closing(timing.Workers()) as workers:
            for name in group:
                try:
                    figures = measure(name, workers, only)
                    print(report.progress(name, figures), file=sys.stderr)
                except Exception:
                    figures = None
                    print(f"{name} failed: {traceback.format_exc()}", file=sys.stderr)
                yield name, figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", type=select, help="such as step, step/xor or '*/digits'; default: all")
    add("--only", nargs="+", choices=COLUMNS, help="time just these columns, and keep nothing")
    add("--report", action="store_true", help="measure nothing: rebuild the tables and the chart")
    add("--list", action="store_true", help="show the rows' names")
    options = parser.parse_args()
    names = list(itertools.chain(*options.rows)) or NAMES
    if options.list:
        print(*names, sep="\n")
        return
    if options.only:
        sys.exit(None in dict(measure_all(names, options.only)).values())

    RESULTS.parent.mkdir(exist_ok=True)
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if not options.report:
        wanted = names if results.get("machine") else dict.fromkeys(["machine", *names])
        for name, figures in measure_all(wanted, None):
            results[name] = figures
            RESULTS.write_text(json.dumps(results, indent=1))
    measured = {name: results[name] for name in names if results.get(name)}
    if measured:
        print(report.tables(measured, results["machine"]))
    if not options.rows:
        report.chart(measured, CHART)
        print(f"![Each training step's lead over its peer, and its goal]({CHART.name})")
    if missing := [name for name in names if name not in measured]:
        sys.exit(f"Not measured: {', '.join(missing)}")


if __name__ == "__main__":
    main()
