"""Measure headrace beside its peers, and say which targets it meets."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import docs, report, workloads
from benchmarks.rounds import run_rounds
from benchmarks.turn import TurnFailedError


def parse_arguments() -> argparse.Namespace:
    known = ", ".join(workloads.names())
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: all of {known}")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each system (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    parser.add_argument(
        "--update-docs", action="store_true", help="rewrite these workloads' rows in the docs"
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in workloads.names():
            parser.error(f"there is no workload {name!r}; choose from {known}")
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {arguments.rounds}")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, got {arguments.json}")
    if arguments.update_docs:
        try:
            docs.split_page(docs.PAGE.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            parser.error(f"--update-docs: {error}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results = []
    for name in arguments.names or workloads.names():
        try:
            results.append(run_rounds(name, arguments.rounds))
        except TurnFailedError as error:
            sys.exit(str(error))
        report.print_figures(results[-1])
        if arguments.update_docs:
            docs.update_page(results[-1])
    report.print_summary(results)
    if arguments.json:
        arguments.json.write_text(json.dumps(report.as_json(results), indent=2) + "\n")


if __name__ == "__main__":
    main()
