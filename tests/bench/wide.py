"""The other commands at one and ten times a size, on shapes of other kinds. Nothing may grow faster than its input."""

import itertools
from collections.abc import Callable
from functools import partial

import inputs
from measure import Bench, Cost, say

COMMANDS = [
    "import b.jsonl",
    "verify",
    "check a",
    "diagnose a b",
    "gate a --tasks t0 --min 0",
    "export a",
    "show a --case c0 --task t0",
    "label a --from labels.csv",
    "regrade a --grader contains",
    "playback a -- true",
    "freeze a --name base",
    "report base --html report.html",
    "bundle base -o base.zip --release",
    "verify base.zip",
    "mirror ledger copy",
    "erase a --reason asked --yes",
]


def report(work: str, small: Cost, large: Cost) -> None:
    time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
    say(f"  {work}", f"{small} | {large} | time x{time:.1f}, memory x{memory:.1f}")


def shape(bench: Bench, title: str, sizes: Callable[[int], dict[str, int]], in_step: bool = False) -> None:
    def first(command: str) -> Cost:
        for name in ("ledger", "copy"):
            bench.remove(name)
        with (bench.folder / "a.jsonl").open("rb") as lines:
            return bench.in_step(lines, bench.binary, *command.split()) if in_step else bench.evl(*command.split())

    costs, opening = [], "append --ack" if in_step else "append a.jsonl"
    for size in map(sizes, (1, 10)):
        for run in "ab":
            inputs.write(bench.folder / f"{run}.jsonl", inputs.events(run, **size))
        cases = itertools.product(range(size["tasks"]), range(0, size["cases"], 4))
        rows = [f"t{task},c{case},format\n" for task, case in cases]
        (bench.folder / "labels.csv").write_text("task,case,label\n" + "".join(rows))
        costs.append(bench.best(partial(first, opening), *(partial(bench.evl, *line.split()) for line in COMMANDS)))
    say(title, f"{sizes(1)}, then {sizes(10)}: {bench.megabytes('a.jsonl'):.0f} MB")
    for command, small, large in zip([opening, *COMMANDS], *costs, strict=True):
        report(command, small, large)


def plain(bench: Bench) -> None:
    shape(bench, "one task", lambda times: {"tasks": 1, "cases": 5000 * times})


def tiny_tasks(bench: Bench) -> None:
    shape(bench, "many tiny tasks", lambda times: {"tasks": 500 * times, "cases": 3})


def transcripts(bench: Bench) -> None:
    shape(bench, "long agent transcripts", lambda times: {"tasks": 1, "cases": 100, "steps": 100 * times})


def many_trials(bench: Bench) -> None:
    shape(bench, "many trials", lambda times: {"tasks": 1, "cases": 20, "trials": 100 * times})


def one_record_commits(bench: Bench) -> None:
    shape(bench, "one record a commit", lambda times: {"tasks": 1, "cases": 500 * times}, in_step=True)


def many_cases(bench: Bench) -> None:
    names = {f"{cases}.jsonl": cases for cases in (100_000, 1_000_000)}
    for name, cases in names.items():
        inputs.write(bench.folder / name, inputs.events("a", tasks=1, cases=cases, length=40))
    say("many short cases", "100,000, then 1,000,000")
    report("import", *bench.best(*(partial(bench.afresh, "import", name) for name in names)))


def importers(bench: Bench) -> None:
    say("importers", "3,000 cases, then 30,000")
    for name, make in [("lm-eval", inputs.lm_eval), ("inspect.eval", inputs.inspect), ("inspect.json", inputs.inspect)]:
        paths = {bench.folder / f"{cases}-{name}": cases for cases in (3000, 30_000)}
        for path, cases in paths.items():
            make(path, cases)
        report(f"import {name}", *bench.best(*(partial(bench.afresh, "import", path) for path in paths)))
