"""Seeded inputs. The harness logs are the real ones in fixtures/, with their cases multiplied and rewritten."""

import functools
import hashlib
import itertools
import json
import random
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import zstandard
from measure import REPOSITORY

FIXTURES = REPOSITORY / "fixtures"


@functools.cache
def prose() -> str:
    """A random walk over the word pairs of Python's manual: English with code, quotes and line breaks."""
    words = [word for word in " ".join(topics[name] for name in sorted(topics)).split(" ") if 0 < len(word) < 30]
    followers = defaultdict(list)
    for word, follower in itertools.pairwise([*words, words[0]]):
        followers[word].append(follower)
    rng = random.Random(0)
    return " ".join(itertools.accumulate(range(600_000), lambda word, _: rng.choice(followers[word]), initial=words[0]))


class Text(random.Random):
    def about(self, length: int) -> str:
        start = self.randrange(len(prose()) - 2 * length)
        return prose()[start : start + self.randint(length // 2, length * 3 // 2)]


def line(**event: Any) -> bytes:
    return json.dumps(event).encode() + b"\n"


def write(path: Path, lines: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(lines)


def responses(count: int, run: str = "run") -> Iterator[bytes]:
    """Lines of 1 KiB on average."""
    text = Text(1)
    for case in range(count):
        yield line(kind="response", run=run, task="t", case=case, input=text.about(280), output=text.about(565))


def events(run: str, tasks: int, cases: int, trials: int = 1, steps: int = 0, length: int = 400) -> Iterator[bytes]:
    """A closed run. Runs of different names ask the same questions, and get other answers."""
    questions, answers = Text(2), Text(run)
    planned = {f"t{task}": cases for task in range(tasks)}
    yield line(kind="manifest", run=run, task={"planned": planned}, model={"id": "m"}, evaluator={"version": "1"})
    for task, case in itertools.product(planned, range(cases)):
        asked = {"messages": [{"role": "user", "content": questions.about(length)}], "target": str(case % 97)}
        for trial in range(1, trials + 1):
            own = {"run": run, "task": task, "case": f"c{case}", "trial": trial}
            turns = [{"role": ("assistant", "tool")[step % 2], "content": answers.about(1000)} for step in range(steps)]
            yield line(kind="response", **own, **asked, steps=turns, output=answers.about(length), finish="stop")
            yield line(kind="grade", **own, metric="accuracy", score=int(answers.random() < 0.7))
    yield line(kind="close", run=run)


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def lm_eval(folder: Path, cases: int) -> Path:
    """A five-shot run of 4 KB a case. Returns its sample file."""
    questions, answers, hashes, passes = Text(3), Text(folder.name), "", 0
    template = next(FIXTURES.glob("lm-eval/base/*/samples_lab_arith_*"))
    row, samples = json.loads(template.read_text().splitlines()[0]), folder / template.name
    folder.mkdir()
    with samples.open("wb") as file:
        for case in range(cases):
            target, is_right = str(case % 997), answers.random() < 0.7
            document = {"question": questions.about(240), "answer": f"{questions.about(280)}\n#### {target}"}
            shots = "".join(f"Question: {questions.about(190)}\nAnswer: {questions.about(215)}\n\n" for _ in range(5))
            prompt, given = f"{shots}Question: {document['question']}\nAnswer:", target if is_right else "-1"
            row["arguments"]["gen_args_0"]["arg_0"] = prompt
            row |= {"doc_id": case, "doc": document, "target": target, "exact_match": float(is_right)}
            row |= {"resps": [[f"{answers.about(330)} = {given}"]], "filtered_resps": [given]}
            own = {"doc_hash": sha256(str(document)), "prompt_hash": sha256(prompt), "target_hash": sha256(target)}
            file.write(line(**row | own))
            hashes, passes = hashes + "".join(own.values()), passes + is_right
    template = next(template.parent.glob("results_*"))
    results = json.loads(template.read_text())
    for name in ("results", "configs", "versions", "n-shot", "higher_is_better"):
        results[name] = {"lab_arith": results[name]["lab_arith"]}
    results["results"]["lab_arith"] |= {"sample_len": cases, "exact_match,extract": passes / cases}
    results |= {"groups": {}, "group_subtasks": {}, "task_hashes": {"lab_arith": sha256(hashes)}}
    results["n-samples"] = {"lab_arith": {"original": cases, "effective": cases}}
    (folder / template.name).write_text(json.dumps(results, indent=2))
    return samples


def inspect(path: Path, cases: int) -> None:
    """A log of 11 KB a case, as `.eval` or `.json`."""
    questions, answers, passes = Text(4), Text(path.name), 0
    header = json.loads(next(FIXTURES.glob("inspect/json/*.json")).read_text())
    first, samples = header.pop("samples")[0], []
    del header["reductions"]
    for case in range(1, cases + 1):
        sample, is_right = json.dumps(first, separators=(",", ":")), answers.random() < 0.7
        for old, new in [
            (first["id"], case),
            (first["input"], questions.about(120)),
            (first["output"]["completion"], answers.about(150)),
            ("C", "C" if is_right else "I"),
        ]:
            sample = sample.replace(json.dumps(old), json.dumps(new))
        samples.append(sample)
        passes += is_right
    header["eval"]["dataset"] |= {"samples": cases, "sample_ids": list(range(1, cases + 1))}
    header["results"] |= {"total_samples": cases, "completed_samples": cases}
    header["results"]["scores"][0]["scored_samples"] = cases
    header["results"]["scores"][0]["metrics"]["accuracy"]["value"] = passes / cases
    if path.suffix == ".json":
        path.write_text(f'{json.dumps(header)[:-1]}, "samples": [{",".join(samples)}]}}')
    else:
        members = {f"samples/{case}_epoch_1.json": sample for case, sample in enumerate(samples, 1)}
        zstd_zip(path, members | {"header.json": json.dumps(header)})


def zstd_zip(path: Path, members: dict[str, str]) -> None:
    """Inspect packs its members with zstd, which `zipfile` cannot before Python 3.14."""
    directory, compressor = bytearray(), zstandard.ZstdCompressor()
    with path.open("wb") as file:
        for name, text in members.items():
            packed = compressor.compress(content := text.encode())
            sizes = zlib.crc32(content), len(packed), len(content), len(name)
            fields = struct.pack("<5H3I2H", 63, 0, 93, 0, 33, *sizes, 0)
            directory += b"PK\1\2\x3f\0" + fields + struct.pack("<3H2I", 0, 0, 0, 0, file.tell()) + name.encode()
            file.write(b"PK\3\4" + fields + name.encode() + packed)
        end = struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), file.tell(), 0)
        file.write(directory + b"PK\5\6" + end)
