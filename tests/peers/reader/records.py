"""Entries, kinds and bodies."""

import io
import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import cbor2
import zstandard

from reader.notes import CheckFailed, require, sha256
from reader.tree import leaf_hash

SALT_SIZE = 16
MAX_CONTENT_SIZE = 512 * 2**20
DICTIONARY_MAGIC = bytes.fromhex("37a430ec")
FIRST_KIND_ABOUT_RUNS = 32
FIRST_CONTROL_KIND = 64
# What Python and the decoders raise when data does not have the shape that the format gives it.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, cbor2.CBORError, zstandard.ZstdError)


class Kind(IntEnum):
    RUN = 1
    NUMBERING = 2
    MANIFEST = 3
    WORDING = 4
    SITE = 5
    HEADER = 6
    RAW = 7
    RESPONSE = 8
    OUTCOME = 9
    GRADE = 10
    GRADE_DETAIL = 11
    PROFILE = 13
    CALL = 14
    DIGESTS = 17
    KEYED_DIGESTS = 18
    KEYED_NAME = 19
    MANIFEST_DETAIL = 20
    SUMMARY_DETAIL = 21
    LABEL = 32
    NOTE = 33
    BASELINE = 34
    REASON = 38
    BASELINE_NAME = 39
    BASELINE_WORDING = 40
    REMARKS = 41
    RECEIPT = 42
    SHARED = 43
    ADMIT = 64
    REVOKE = 65
    HOLD = 66
    ERASURE = 67
    ERASED = 68
    POLICY = 69
    DATA_KEY = 70
    CLOSE = 71
    RELEASE = 72
    ANCHOR = 73
    ACCEPT = 74
    RELEASE_DIGESTS = 75
    RELEASE_RUN = 76


KNOWN_KINDS = {*range(1, 22), *range(32, 44), *range(64, 77)}
CONTROL_FIELDS: dict[int, dict[str, type]] = {
    Kind.ADMIT: {"key": str, "name": str, "role": str},
    Kind.REVOKE: {"admitted": int},
    Kind.HOLD: {"held": bool},
    Kind.ERASURE: {"targets": list},
    Kind.ERASED: {"erasure": int},
    Kind.POLICY: {"text": str, "owner": str, "recipients": list},
    Kind.DATA_KEY: {"wrapped": bytes, "recipient": str},
    Kind.CLOSE: {"count": int, "digest": bytes},
    Kind.RELEASE: {"content": bool, "baseline": int},
    Kind.ANCHOR: {"token": bytes, "checkpoint": str},
    Kind.ACCEPT: {"abandoned": str},
    Kind.RELEASE_DIGESTS: {"baseline": int},
    Kind.RELEASE_RUN: {"policies": list},
}


@dataclass
class Record:
    index: int
    previous: bytes
    kind: int
    critical: bool
    run: bytes | None
    subject: int | None
    author: int
    policy: int | None
    authority: int
    length: int
    commitment: bytes
    seal: list[Any] | None
    leaf: bytes
    # These two stay None if the record is erased, locked or withheld.
    body: bytes | None = None
    content: bytes | None = None
    control: dict[str, Any] = field(default_factory=dict)

    def require(self, holds: object, failure: str) -> None:
        require(holds, f"record {self.index}: {failure}")

    def set_body(self, body: bytes) -> None:
        """Takes the decrypted body, and reads it at once if this is a control record."""
        self.require(sha256(body) == self.commitment, "its body does not hash to its commitment")
        self.require(len(body) > SALT_SIZE, "its body has no codec")
        self.body = body
        if self.kind >= FIRST_CONTROL_KIND:
            self.require(body[SALT_SIZE] == 0, "a control record must have codec 0")
        if self.kind in CONTROL_FIELDS:
            self.control = parse_cbor(body[SALT_SIZE + 1 :], f"record {self.index}")
            shape = [(key, type(value)) for key, value in self.control.items()]
            self.require(shape == list(CONTROL_FIELDS[self.kind].items()), "it does not have its kind's keys")


def parse_cbor(data: bytes, what: str) -> Any:
    value = cbor2.loads(data)
    require(cbor2.dumps(value) == data, f"{what} is not CBOR in its shortest form")
    return value


def is_uint(value: object, bits: int = 64) -> bool:
    return type(value) is int and 0 <= value < 2**bits


def is_bytes(value: object, size: int) -> bool:
    return isinstance(value, bytes) and len(value) == size


def parse_entry(entry: bytes) -> Record:
    items = parse_cbor(entry, "an entry")
    require(isinstance(items, list) and len(items) == 15, "an entry is not an array of 15 items")
    version, index, previous, time, kind, flags, run, subject = items[:8]
    author, policy, tags, authority, length, commitment, seal = items[8:]
    well_formed = {
        "version": is_uint(version) and version == 1,
        "index": is_uint(index),
        "previous": is_bytes(previous, 32),
        "time": is_uint(time),
        "kind": is_uint(kind, 8),
        "flags": is_uint(flags, 2),
        "run": run is None or is_bytes(run, 16),
        "subject": subject is None or is_uint(subject),
        "author": is_uint(author),
        "policy": policy is None or is_uint(policy),
        "tags": isinstance(tags, str) and re.fullmatch(r"[a-z0-9 -]{0,255}", tags),
        "authority": is_uint(authority),
        "length": is_uint(length, 32),
        "commitment": is_bytes(commitment, 32),
        "seal": seal is None or (len(seal) == 3 and is_uint(seal[0]) and is_uint(seal[1]) and is_bytes(seal[2], 32)),
    }
    for name, holds in well_formed.items():
        require(holds, f"an entry has a malformed `{name}`")
    require(kind < FIRST_CONTROL_KIND or seal is None, f"record {index}: a control record has a seal")
    return Record(
        index=index,
        previous=previous,
        kind=kind,
        critical=bool(flags & 1),
        run=run,
        subject=subject,
        author=author,
        policy=policy,
        authority=authority,
        length=length,
        commitment=commitment,
        seal=seal,
        leaf=leaf_hash(entry),
    )


def base_commitment(body: bytes) -> bytes | None:
    if body[SALT_SIZE] != 2:
        return None
    return body[SALT_SIZE + 1 : SALT_SIZE + 33]


def decode_body(body: bytes, base_content: bytes = b"") -> bytes:
    codec = body[SALT_SIZE]
    rest = body[SALT_SIZE + 1 :]
    if codec == 0:
        return rest
    if codec == 1:
        return decompress(rest, b"")
    require(codec == 2, f"a body has the unknown codec {codec}")
    require(not base_content.startswith(DICTIONARY_MAGIC), "a base starts with zstd's dictionary magic")
    return decompress(rest[32:], base_content)


def decompress(frame: bytes, base_content: bytes) -> bytes:
    size = zstandard.frame_content_size(frame)
    require(0 <= size <= MAX_CONTENT_SIZE, "a zstd frame does not state a size of at most 512 MiB")
    dictionary = zstandard.ZstdCompressionDict(base_content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(dict_data=dictionary).decompress(frame, allow_extra_data=False)


def decode_contents(commits: list[list[Record]]) -> None:
    """Sets the content of each record that has a body and, with codec 2, a readable base."""
    shared: dict[bytes, Record] = {}
    for commit in commits:
        responses: dict[bytes, Record] = {}
        for record in commit:
            if record.kind == Kind.RAW:
                decode_content(record, responses)
            elif record.kind in (Kind.RESPONSE, Kind.CALL):
                decode_content(record, shared)
            else:
                decode_content(record, {})
            if record.kind == Kind.SHARED:
                shared[record.commitment] = record
            elif record.kind == Kind.RESPONSE:
                responses[record.commitment] = record


def decode_content(record: Record, possible_bases: dict[bytes, Record]) -> None:
    if record.body is None:
        return
    commitment = base_commitment(record.body)
    if commitment is None:
        record.content = decode_body(record.body)
        return
    base = possible_bases.get(commitment)
    if base is None or base.run != record.run:
        raise CheckFailed(f"record {record.index}: its base is no record that it may build on")
    if base.content is not None:
        record.content = decode_body(record.body, base.content)


def parse_entries(data: bytes) -> list[Record]:
    records = []
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        start = stream.tell()
        cbor2.load(stream)
        records.append(parse_entry(data[start : stream.tell()]))
    return records
