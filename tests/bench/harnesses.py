"""The importers other than lm-eval's and Inspect's, at one and ten times a size."""

import csv
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from inputs import Text, line, write
from measure import Bench, say
from wide import report

# A number, a question and an answer.
Cases = list[tuple[int, str, str]]


def save(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def save_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, (line(**row) for row in rows))


def open_model(folder: Path, cases: Cases) -> None:
    dataset = {"name": "t", "path": "t.jsonl", "task_count": len(cases)}
    save(folder / "run.json", {"run_id": "r", "model": {"name": "m"}, "dataset": dataset, "config": {}})
    rows = ({"task_id": f"c{n}", "prompt": q, "output": a, "passed": n % 2 == 0, "score": n % 2} for n, q, a in cases)
    save_rows(folder / "results.jsonl", rows)


def olmo_eval(folder: Path, cases: Cases) -> None:
    task = {"task": "t", "metrics": {"accuracy": {"exact": 0.5}}, "num_instances": len(cases)}
    save(folder / "metrics.json", {"timestamp": "", "config": {"provider": {"model": "m"}}, "tasks": [task]})
    rows = (
        {"doc_id": n, "model_output": [{"text": a}], "instance_metrics": {"accuracy": {"exact": n % 2}}}
        for n, _, a in cases
    )
    save_rows(folder / "predictions/m/t-predictions.jsonl", rows)
    save_rows(folder / "requests/m/t-requests.jsonl", ({"doc_id": n, "request": {"context": q}} for n, q, _ in cases))


def promptfoo(folder: Path, cases: Cases) -> None:
    column = {"promptIdx": 0, "provider": {"id": "m"}, "success": True}
    rows = [
        column | {"testIdx": n, "vars": {"n": n}, "prompt": {"raw": q}, "response": {"output": a}} for n, q, a in cases
    ]
    save(folder / "results.json", {"evalId": "e", "results": {"version": 3, "results": rows}})


def helm(folder: Path, cases: Cases) -> None:
    def stats(mean: float) -> list[dict[str, Any]]:
        return [{"name": {"name": "exact_match", "split": "test"}, "mean": mean}]

    def state(n: int, q: str, a: str) -> dict[str, Any]:
        instance, result = (
            {"id": f"id{n}", "split": "test", "input": {"text": str(n)}},
            {"success": True, "completions": [{"text": a}]},
        )
        return {"instance": instance, "train_trial_index": 0, "request": {"prompt": q}, "result": result}

    save(folder / "run_spec.json", {"name": "t", "scenario_spec": {"class_name": "T"}, "adapter_spec": {"model": "m"}})
    save(folder / "stats.json", stats(0.5))
    save(folder / "scenario_state.json", {"request_states": [state(*case) for case in cases]})
    save(
        folder / "per_instance_stats.json",
        [{"instance_id": f"id{n}", "train_trial_index": 0, "stats": stats(n % 2)} for n, _, _ in cases],
    )


def harbor(folder: Path, cases: Cases) -> None:
    for n, q, a in cases:
        save(
            folder / f"c{n}__x/result.json",
            {"task_name": f"c{n}", "trial_name": f"c{n}__x", "verifier_result": {"rewards": {"reward": n % 2}}},
        )
        steps = [{"source": "user", "message": q}, {"source": "agent", "message": a}]
        save(folder / f"c{n}__x/agent/trajectory.json", {"agent": {}, "steps": steps})


def openai_evals(folder: Path, cases: Cases) -> None:
    header: list[dict[str, Any]] = [
        {"spec": {"eval_name": "t.v0", "completion_fns": ["m"]}},
        {"final_report": {"accuracy": 0.5}},
    ]
    samplings = ({"sample_id": f"t.{n}", "type": "sampling", "data": {"prompt": q, "sampled": a}} for n, q, a in cases)
    matches = ({"sample_id": f"t.{n}", "type": "match", "data": {"correct": n % 2 == 0}} for n, _, _ in cases)
    save_rows(folder / "log.jsonl", [*header, *samplings, *matches])


def batch(folder: Path, cases: Cases) -> None:
    save_rows(
        folder / "input.jsonl",
        ({"custom_id": f"c{n}", "body": {"messages": [{"role": "user", "content": q}]}} for n, q, _ in cases),
    )
    bodies = ((n, {"choices": [{"message": {"content": a}, "finish_reason": "stop"}]}) for n, _, a in reversed(cases))
    save_rows(
        folder / "output.jsonl",
        ({"custom_id": f"c{n}", "response": {"status_code": 200, "body": body}} for n, body in bodies),
    )


def every_eval_ever(folder: Path, cases: Cases) -> None:
    results = [{"evaluation_name": "t", "metric_config": {}, "score_details": {"score": 0.5}}]
    link = {"file_path": "r_samples.jsonl"}
    save(
        folder / "r.json",
        {"evaluation_id": "r", "model_info": {}, "evaluation_results": results, "detailed_evaluation_results": link},
    )
    run = {"evaluation_id": "r", "evaluation_name": "t"}
    rows = (
        run | {"sample_id": n, "input": {"raw": q}, "output": {"raw": [a]}, "evaluation": {"score": n % 2}}
        for n, q, a in cases
    )
    save_rows(folder / "r_samples.jsonl", rows)


def csv_table(folder: Path, cases: Cases) -> None:
    folder.mkdir()
    with (folder / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "input", "output", "score"), *((n, q, a, n % 2) for n, q, a in cases)])


def other_importers(bench: Bench) -> None:
    say("other importers", "3,000 cases of 2 KB, then 30,000")
    text = Text(7)
    cases = [(n, text.about(1000), text.about(1000)) for n in range(30_000)]
    for make in (open_model, olmo_eval, promptfoo, helm, harbor, openai_evals, batch, every_eval_ever, csv_table):
        folders = {bench.folder / f"{make.__name__}-{size}": size for size in (3000, 30_000)}
        for folder, size in folders.items():
            make(folder, cases[:size])
        report(f"import {make.__name__}", *bench.best(*(partial(bench.afresh, "import", path) for path in folders)))
