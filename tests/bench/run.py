"""Times evl beside its baselines. docs/performance.md says what this needs, and gives the figures."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import harnesses
import scale
import table
import wide
from measure import REPOSITORY, Bench

SECTIONS = {
    "table": [table.ledger, table.acknowledged, table.lm_eval, table.inspect, table.record, table.small],
    "wide": [
        wide.plain,
        wide.tiny_tasks,
        wide.transcripts,
        wide.many_trials,
        wide.one_record_commits,
        wide.many_cases,
        wide.importers,
        harnesses.other_importers,
    ],
    "scale": [scale.ten_million],
    "s3": [scale.bucket],
}


def main() -> None:
    parts = {part.__name__: [part] for section in SECTIONS.values() for part in section} | SECTIONS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["table"], help=f"any of: {', '.join(parts)} [default: table]")
    parser.add_argument("--evl", type=Path, help="the binary to time [default: a release build of this tree]")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many is reported [default: 3]")
    parser.add_argument("--scratch", type=Path, default=REPOSITORY / "target", help="a folder on the disk to time")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(parts):
        parser.error(f"no such section: {', '.join(unknown)}")
    if arguments.evl is None:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=REPOSITORY, check=True)
    evl = (arguments.evl or REPOSITORY / "target/release/evl").resolve()
    # Nothing may reach the user's own ledger, keys or cloud account, or go by way of a proxy.
    for name in [name for name in os.environ if name.startswith(("EVL_", "AWS_")) or name.lower().endswith("_proxy")]:
        del os.environ[name]
    for part in (part for section in arguments.sections for part in parts[section]):
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.scratch.resolve()) as folder:
            part(Bench(evl, Path(folder), arguments.rounds))


if __name__ == "__main__":
    main()
