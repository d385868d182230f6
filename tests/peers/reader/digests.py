"""The digests of JSON values, and of a task's cases."""

import json
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from reader.notes import sha256

Json = dict[str, Any]


def parse_json(content: bytes) -> Any:
    # A bare NaN or Infinity counts as the string of its letters.
    return json.loads(content, parse_constant=str, parse_int=parse_integer)


def parse_integer(digits: str) -> int | float:
    if -(2**63) <= int(digits) < 2**64:
        return int(digits)
    return float(digits)


def utf8(text: str) -> bytes:
    # Half of a surrogate pair counts as its escape.
    return text.encode(errors="backslashreplace")


def number_text(number: float) -> str:
    if isinstance(number, int):
        return str(number)
    if number == 0:
        return "0"
    shortest = Decimal(repr(number)).normalize()
    # Of two equally near texts, Python takes the even one, and the format takes the one further from zero.
    rounded_up = Decimal(number).quantize(shortest, ROUND_HALF_UP)
    if float(rounded_up) == number:
        shortest = rounded_up
    return format(shortest, "f")


def tagged(tag: bytes, number: int, rest: bytes = b"") -> bytes:
    return tag + number.to_bytes(8) + rest


def encode(value: Any) -> bytes:
    if value is None:
        return tagged(b"z", 0)
    if isinstance(value, bool):
        return tagged(b"b", int(value))
    if isinstance(value, int | float):
        digits = number_text(value).encode()
        return tagged(b"n", len(digits), digits)
    if isinstance(value, str):
        text = utf8(value)
        return tagged(b"s", len(text), text)
    if isinstance(value, list):
        return tagged(b"a", len(value), b"".join(encode(item) for item in value))
    members = [encode(key) + encode(value[key]) for key in sorted(value, key=utf8)]
    return tagged(b"o", len(value), b"".join(members))


def digest_value(value: Any) -> bytes:
    """`D` in the format."""
    return sha256(encode(value))


def digest_parts(*parts: bytes) -> bytes:
    """`P` in the format."""
    return sha256(b"".join(tagged(b"s", len(part), part) for part in parts))


def subject_of(digest: bytes) -> int:
    return int.from_bytes(digest[:8])


def compact_json(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ",".join(compact_json(item) for item in value) + "]"
    if isinstance(value, dict):
        members = [compact_json(key) + ":" + compact_json(value[key]) for key in sorted(value, key=utf8)]
        return "{" + ",".join(members) + "}"
    if isinstance(value, str):
        return json.dumps(utf8(value).decode(), ensure_ascii=False)
    if isinstance(value, float) and 0 < abs(value) < 1e-4:
        # Python starts to use an exponent one place sooner, and pads it with a zero.
        style = "e" if abs(value) < 1e-5 else "f"
        return format(Decimal(repr(value)), style)
    return json.dumps(value)


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    return compact_json(value)


def hash_text(value: Any) -> bytes:
    return sha256(utf8(text_of(value)))


def write_turns(turns: list[Json]) -> str:
    lines = []
    for turn in turns:
        line = f"[{turn['role']}] {text_of(turn.get('content'))}"
        if turn.get("tool_calls") is not None:
            line += " " + compact_json(turn["tool_calls"])
        lines.append(line)
    return "\n".join(lines)


def split_turns(response: Json) -> tuple[list[Json], list[Json], list[Json]]:
    """Returns the system turns, the examples and the last turns."""
    system = []
    others: list[Json] = []
    final_user_turn = 0
    for turn in response.get("messages") or []:
        if turn["role"] in ("system", "developer"):
            system.append(turn)
            continue
        if turn["role"] == "user":
            final_user_turn = len(others)
        others.append(turn)
    return system, others[:final_user_turn], others[final_user_turn:]


def prompt_of(response: Json) -> str | None:
    _, _, last = split_turns(response)
    if len(last) == 1:
        return text_of(last[0].get("content"))
    if last:
        return write_turns(last)
    if response.get("prompt") is None:
        return None
    prompt = text_of(response["prompt"])
    for continuation in response.get("continuations") or []:
        prompt += "\n[or]" + text_of(continuation)
    return prompt


def input_of(response: Json) -> str | None:
    _, _, last = split_turns(response)
    if response.get("input") is not None:
        return text_of(response["input"])
    if last:
        return text_of(last[0].get("content"))
    return prompt_of(response)


def content_digest(response: Json) -> bytes | None:
    target = response.get("target")
    if response.get("document") is not None:
        parts = [digest_value(response["document"])]
        if target is not None:
            parts.append(hash_text(target))
        return digest_parts(*parts)
    case_input = input_of(response)
    if case_input is None:
        return None
    target_hash = bytes(32) if target is None else hash_text(target)
    choices = [digest_value(choice) for choice in response.get("choices") or []]
    return digest_parts(hash_text(case_input), target_hash, *choices)


def request_digest(response: Json) -> bytes | None:
    prompt = prompt_of(response)
    if prompt is None:
        return None
    if not response.get("messages"):
        return digest_parts(hash_text(prompt))
    system, examples, _ = split_turns(response)
    system_text = "\n".join(text_of(turn.get("content")) for turn in system)
    return digest_parts(hash_text(system_text), hash_text(write_turns(examples)), hash_text(prompt))


def digest_cases(responses: list[Json]) -> dict[str, str]:
    """Returns `cases`, `ids` and `prompts` in hex for one task's responses, less those that a case has no part for."""
    by_case: dict[bytes, Json] = {}
    for response in sorted(responses, key=lambda response: response.get("trial", 1)):
        by_case.setdefault(hash_text(response["case"]), response)
    contents = []
    ids_and_contents = []
    requests = []
    for id_hash, response in sorted(by_case.items()):
        content = content_digest(response)
        if content is not None:
            contents.append(content)
            ids_and_contents += [id_hash, content]
        request = request_digest(response)
        if request is not None:
            requests.append(request)
    digests = {}
    if len(contents) == len(by_case):
        digests["cases"] = digest_parts(*sorted(contents)).hex()
        digests["ids"] = digest_parts(*ids_and_contents).hex()
    if len(requests) == len(by_case):
        digests["prompts"] = digest_parts(*sorted(requests)).hex()
    return digests
