"""Runs whole processes, and measures their time and peak memory."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
Argument = str | Path


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, max(self.megabytes, other.megabytes))

    def __str__(self) -> str:
        return f"{self.seconds * 1000:9.2f} ms {self.megabytes:5.0f} MB"


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    cost: Cost = Cost(0, 0)


class Bench:
    """A scratch folder, in which every command runs."""

    def __init__(self, binary: Path, folder: Path, rounds: int) -> None:
        self.binary, self.folder, self.rounds = binary, folder, rounds
        self.variables = os.environ | {"EVL_HOME": str(folder / "home"), "EVL_LEDGER": "ledger"}

    @contextmanager
    def started(self, *command: Argument, piped: bool = False, exits: tuple[int, ...] = (0,)) -> Iterator[Process]:
        """Waits for the process on the way out. GNU time reads its memory: a child of Python would report Python's."""
        log, memory = (self.folder / f"{time.monotonic_ns()}.{end}" for end in ("log", "memory"))
        with log.open("wb") as errors:
            stream = subprocess.PIPE if piped else subprocess.DEVNULL
            began = time.perf_counter()
            child = subprocess.Popen(
                ["time", "-q", "-f", "%M", "-o", memory, *command],
                cwd=self.folder,
                env=self.variables,
                stdin=stream,
                stdout=stream,
                stderr=errors,
                start_new_session=True,
            )
        try:
            yield (process := Process(child))
            child.communicate()
        except BaseException:
            os.killpg(child.pid, signal.SIGTERM)
            raise
        seconds = time.perf_counter() - began
        if child.returncode not in exits:
            raise RuntimeError(f"{command} exited with {child.returncode}:\n{log.read_text()}")
        process.cost = Cost(seconds, int(memory.read_text()) * 1024 / 1e6)

    def run(self, *command: Argument, exits: tuple[int, ...] = (0,)) -> Cost:
        with self.started(*command, exits=exits) as process:
            pass
        return process.cost

    def evl(self, *arguments: Argument, exits: tuple[int, ...] = (0,)) -> Cost:
        return self.run(self.binary, *arguments, exits=exits)

    def afresh(self, *arguments: Argument) -> Cost:
        """Runs evl where there is no ledger yet."""
        self.remove("ledger")
        return self.evl(*arguments)

    def in_step(self, lines: Iterable[bytes], *command: Argument) -> Cost:
        """Sends each line once the one before has been answered."""
        with self.started(*command, piped=True) as process:
            assert process.child.stdin and process.child.stdout
            for line in lines:
                os.write(process.child.stdin.fileno(), line)
                process.child.stdout.readline()
        return process.cost

    @contextmanager
    def serving(self, port: int, *command: Argument) -> Iterator[Process]:
        """A server on loopback, which is interrupted on the way out."""
        with self.started(*command, exits=(0, 128 + signal.SIGINT)) as process:
            while not is_listening(port):
                if process.child.poll() is not None:
                    raise RuntimeError(f"{command} did not start")
                time.sleep(0.005)
            yield process
            os.killpg(process.child.pid, signal.SIGINT)

    def remove(self, name: str) -> None:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        # Otherwise the next command's first sync would pay for freeing these blocks.
        os.sync()

    def megabytes(self, name: str) -> float:
        place = self.folder / name
        return sum(file.stat().st_size for file in [place, *place.rglob("*")] if file.is_file()) / 1e6

    def best(self, *contenders: Callable[[], Cost]) -> list[Cost]:
        """Takes turns, so that a busy moment on the machine falls on all alike."""
        os.sync()
        rounds = [[contender() for contender in contenders] for _ in range(self.rounds)]
        return [Cost(min(costs).seconds, max(cost.megabytes for cost in costs)) for costs in zip(*rounds, strict=True)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def say(work: str, figures: object, target: str = "", is_met: bool = True) -> None:
    print(f"{work:44}{figures}" + (f"  target {target}: {'met' if is_met else 'MISSED'}" if target else ""), flush=True)


def compare(work: str, ours: Cost, baseline: str, theirs: Cost, most: float) -> None:
    ratio = ours.seconds / theirs.seconds
    say(work, f"{ours} | {baseline:14}{theirs} | ratio {ratio:.2f}", f"at most {most}", ratio <= most)
