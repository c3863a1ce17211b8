"""Adds up Meson's and pytest's reports as `N passed, N failed`. A skipped test is a failure."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

Outcome = tuple[str, bool]


def unit_outcomes(report: Path) -> Iterator[Outcome]:
    for program in map(json.loads, report.read_text().splitlines()):
        lines = program["stdout"].splitlines()
        cases = [
            (f"{program['name']}: {line}", line.startswith("ok ") and "# SKIP" not in line)
            for line in lines
            if line.startswith(("ok ", "not ok "))
        ]
        yield from cases
        # A crash, or a leak found at exit, fails no single case.
        if program["result"] != "OK" and all(passed for _, passed in cases):
            yield f"{program['name']}: {program['result']}", False


def pytest_outcomes(report: Path) -> Iterator[Outcome]:
    for case in ElementTree.parse(report).iter("testcase"):
        faults = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        yield f"{case.get('classname')}.{case.get('name')}: {', '.join(faults)}", not faults


def outcomes(report: Path) -> Iterator[Outcome]:
    if not report.exists():
        return iter([(f"{report} was not written", False)])
    return pytest_outcomes(report) if report.suffix == ".xml" else unit_outcomes(report)


def main() -> int:
    results = [outcome for name in sys.argv[1:] for outcome in outcomes(Path(name))]
    failures = [name for name, passed in results if not passed]
    for name in failures:
        print(f"failed: {name}")
    print(f"{len(results) - len(failures)} passed, {len(failures)} failed")
    return 1 if failures or not results else 0


if __name__ == "__main__":
    sys.exit(main())
