"""Works out a run's settings in force, and its evaluation identity."""

import re
from typing import Any

from reader.digests import Json, digest_cases, digest_parts, digest_value, parse_json, subject_of, utf8
from reader.records import Kind, Record

PARTS = (("task",), ("messages", "template"), ("model", "decoding"), ("runtime",), ("evaluator",))
LAYERS = ("task", "messages", "template", "model", "decoding", "runtime", "evaluator")
CIRCUMSTANCES = {
    "code_revision",
    "harness_version",
    "host",
    "hardware",
    "endpoint",
    "base_url",
    "concurrency",
    "case_order",
    "trials",
}
CONCEALED = "sha256"
WITHHELD = "salted_sha256"
UNKNOWN = "not-observable"
REDACTED = "[redacted]"
MAX_OBSERVED = 17
PATH_OR_URL = re.compile(r"^(/|~/|\./|\.\./|\\\\|[\x00-\x7f]:[/\\])|://|=/|/.*\.(csv|gguf|json|jsonl|py)$")


def read_all(records: list[Record], *kinds: Kind) -> list[Any]:
    return [parse_json(record.content) for record in records if record.kind in kinds and record.content is not None]


def is_readable(records: list[Record], kind: Kind) -> bool:
    """Whether the run has records of this kind, and all of them can be read."""
    contents = [record.content for record in records if record.kind == kind]
    return bool(contents) and None not in contents


def is_marked(value: Any, mark: str) -> bool:
    return isinstance(value, dict) and list(value) == [mark] and bool(re.fullmatch(r"[0-9a-f]{64}", str(value[mark])))


def setting_digest(value: Any) -> bytes:
    if is_marked(value, CONCEALED):
        return bytes.fromhex(value[CONCEALED])
    return digest_value(value)


def has_private_text(value: Any, layer: str) -> bool:
    if isinstance(value, dict):
        return any(has_private_text(item, layer) for item in value.values())
    if isinstance(value, list):
        return any(has_private_text(item, layer) for item in value)
    if not isinstance(value, str) or value in (UNKNOWN, REDACTED):
        return False
    if layer in ("messages", "template") or len(utf8(value)) > 128:
        return True
    return bool(re.search(r"\s", value) or PATH_OR_URL.search(value))


def value_in_force(values: list[Any], layer: str) -> Any:
    """The setting that a field's distinct observed values stand for."""
    if len(values) == 1:
        return values[0]
    if len(values) >= MAX_OBSERVED:
        return UNKNOWN
    if any(is_marked(value, CONCEALED) or has_private_text(value, layer) for value in values):
        return [setting_digest(value).hex() for value in values]
    return values


def observed_in(responses: list[Json]) -> dict[str, list[Any]]:
    by_digest: dict[str, dict[bytes, Any]] = {}
    for response in responses:
        for name, value in response.get("observed", {}).items():
            by_digest.setdefault(name, {})[setting_digest(value)] = value
    observed = {}
    for name, values in by_digest.items():
        observed[name] = [values[digest] for digest in sorted(values)]
    return observed


class Run:
    """What can be read of a run's settings and cases."""

    def __init__(self, records: list[Record]) -> None:
        self.profile_tasks: Json = read_all(records, Kind.PROFILE)[-1].get("tasks", {})
        self.manifests: list[Json] = read_all(records, Kind.MANIFEST)
        self.stored_identity: str | None = None
        self.stored_tasks: Json = {}
        # What to put in the place of each withheld setting, by its salted digest.
        self.revealed: Json = {}
        for digests in read_all(records, Kind.DIGESTS):
            self.stored_identity = digests.get("identity", self.stored_identity)
            self.stored_tasks.update(digests.get("tasks", {}))
            for salted, plain in digests.get("settings", {}).items():
                self.revealed[salted] = {CONCEALED: plain}
        for items in read_all(records, Kind.WORDING, Kind.SITE):
            for item in items:
                # Format 1 also has bare values. Their settings are concealed, and so already have their digests.
                if isinstance(item, list) and len(item) == 2:
                    self.revealed[digest_value(item).hex()] = item[1]
        self.responses: dict[str, list[Json]] = {}
        if is_readable(records, Kind.RESPONSE):
            for response in read_all(records, Kind.RESPONSE):
                self.responses.setdefault(response["task"], []).append(response)

    def reveal(self, value: Any) -> Any:
        if is_marked(value, WITHHELD):
            return self.revealed.get(value[WITHHELD], value)
        return value

    def planned(self) -> dict[str, int]:
        counts = {}
        for manifest in self.manifests:
            for task, plan in manifest.get("task", {}).get("planned", {}).items():
                # Format 1 has the ids in place of their number.
                counts[task] = len(plan) if isinstance(plan, list) else plan
        return counts

    def tasks(self) -> list[str]:
        names = {*self.planned(), *self.profile_tasks}
        for manifest in self.manifests:
            names.update(manifest.get("tasks", {}))
        return sorted(names, key=utf8)

    def declared(self, task: str, layer: str) -> Json:
        general: Json = {}
        specific: Json = {}
        for manifest in self.manifests:
            lay_over(general, manifest.get(layer, {}))
            lay_over(specific, manifest.get("tasks", {}).get(task, {}).get(layer, {}))
        if layer == "task":
            general.pop("planned", None)
        lay_over(general, specific)
        settings = {}
        for name, value in general.items():
            is_circumstance = layer == "runtime" and name in CIRCUMSTANCES
            if value not in (None, REDACTED) and not is_circumstance:
                settings[name] = self.reveal(value)
        return settings

    def in_force(self, task: str, layer: str) -> Json:
        settings = self.declared(task, layer)
        if task in self.responses:
            observed = observed_in(self.responses[task])
        else:
            observed = self.profile_tasks.get(task, {}).get("observed", {})
        for path, values in observed.items():
            observed_layer, _, name = path.partition(".")
            if observed_layer != layer or values == [None]:
                continue
            if is_marked(values[0], WITHHELD) and len(values) < MAX_OBSERVED:
                settings[name] = self.reveal(values[0])
            else:
                settings[name] = value_in_force(values, layer)
        return settings

    def stored_case_digests(self, task: str) -> Json | None:
        """None if they are in a record that is not at hand."""
        stored = self.profile_tasks.get(task, {})
        if stored.get("digests_apart"):
            if task not in self.stored_tasks:
                return None
            stored = self.stored_tasks[task]
        return {key: stored[key] for key in ("cases", "ids", "prompts") if stored.get(key)}

    def case_digests(self, task: str) -> Json | None:
        if task in self.responses:
            return digest_cases(self.responses[task])
        return self.stored_case_digests(task)

    def lines(self, task: str) -> list[tuple[str, str, bytes]] | None:
        """The layer, field and digest of each of a task's lines, or None if one is not at hand."""
        digests = self.case_digests(task)
        if digests is None:
            return None
        lines = []
        if "cases" in digests:
            lines.append(("task", "", bytes.fromhex(digests["cases"])))
        else:
            lines.append(("task", "", digest_value(self.planned().get(task))))
        if "prompts" in digests:
            lines.append(("messages", "", bytes.fromhex(digests["prompts"])))
        stand_ins = set()
        for manifest in self.manifests:
            stand_ins.update(manifest.get("stand_ins", []))
        for layer in LAYERS:
            has_the_original = ("cases" if layer == "task" else "prompts") in digests
            settings = self.in_force(task, layer)
            for name in sorted(settings, key=utf8):
                if settings[name] == UNKNOWN or (has_the_original and f"{layer}.{name}" in stand_ins):
                    continue
                if is_marked(settings[name], WITHHELD):
                    return None
                lines.append((layer, name, setting_digest(settings[name])))
        return lines

    def identity(self) -> bytes | None:
        lines = []
        for task in self.tasks() or [""]:
            task_lines = self.lines(task)
            if task_lines is None:
                return None
            for layer, name, digest in task_lines:
                lines.append((layer, digest_parts(utf8(task), utf8(layer), utf8(name), digest)))
        parts = []
        for layers in PARTS:
            parts.append(digest_parts(*[line for layer, line in lines if layer in layers]))
        return digest_parts(*parts)

    def profile_subject(self) -> int:
        digests = set()
        for task in self.tasks():
            for layer in ("model", "decoding", "runtime"):
                for value in self.in_force(task, layer).values():
                    if isinstance(value, bool | int | float):
                        digests.add(digest_value(value))
        return subject_of(digest_parts(digest_value(len(self.tasks())), *sorted(digests)))


def lay_over(settings: Json, later: Json) -> None:
    for name, value in later.items():
        if value != UNKNOWN or name not in settings:
            settings[name] = value
