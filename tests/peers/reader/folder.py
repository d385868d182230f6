"""Verifies and decrypts a ledger in a folder."""

import io
import re
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from reader.notes import CheckFailed, Key, origin_of, parse_checkpoint, require, sha256
from reader.records import FIRST_CONTROL_KIND, MALFORMED, Kind, Record, decode_contents, parse_entries
from reader.rules import Rules
from reader.tree import Frontier, split_hashes

COMMIT_HEADER = struct.Struct(">4sQIIIQ")
SECTOR_SIZE = 512
CHECKPOINT_END = re.compile(rb"\ncommit [0-9]+\n\n\xe2\x80\x94 ")


@dataclass
class Commit:
    first: int
    frontier: bytes
    records: list[Record]
    checkpoint: bytes
    stored_bodies: list[bytes]


def read_exactly(stream: io.BytesIO, size: int) -> bytes:
    data = stream.read(size)
    require(len(data) == size, "a commit is cut short")
    return data


def read_commit(stream: io.BytesIO) -> Commit:
    header = read_exactly(stream, COMMIT_HEADER.size)
    magic, first, count, entries_size, checkpoint_size, bodies_size = COMMIT_HEADER.unpack(header)
    require(magic == b"evl1", "a commit does not start with `evl1`")
    require(first < 2**62 and 1 <= count <= 8192, "a commit's `first` or `count` is out of range")
    sizes_fit = entries_size <= 512 * count and checkpoint_size <= 1024 and bodies_size <= 2**32
    require(sizes_fit, f"commit {first}: a size is beyond its limit")
    frontier = read_exactly(stream, 32 * first.bit_count())
    records = parse_entries(read_exactly(stream, entries_size))
    checkpoint = read_exactly(stream, checkpoint_size)
    require(len(records) == count, f"commit {first}: it does not have `count` entries")
    require(sum(record.length for record in records) == bodies_size, f"commit {first}: its sizes do not add up")
    stored_bodies = [read_exactly(stream, record.length) for record in records]
    return Commit(first, frontier, records, checkpoint, stored_bodies)


def is_torn(segment: bytes, start: int) -> bool:
    """Whether the segment's bytes from `start` on could be part of one commit, as a crash leaves it."""
    tail = segment[start:]
    if len(CHECKPOINT_END.findall(tail)) > 1:
        return False
    if len(tail) >= COMMIT_HEADER.size and tail.startswith(b"evl1"):
        _, first, _, *sizes = COMMIT_HEADER.unpack_from(tail)
        full_size = COMMIT_HEADER.size + 32 * first.bit_count() + sum(sizes)
        if len(tail) != full_size and all(sizes):
            return len(tail) < full_size
    elif not CHECKPOINT_END.search(tail):
        return True
    for sector in range(start - start % SECTOR_SIZE, len(segment), SECTOR_SIZE):
        if not any(segment[max(sector, start) : sector + SECTOR_SIZE]):
            return True
    return False


def is_whole(segment: bytes, start: int) -> bool:
    """Whether a commit starts here whose checkpoint and bodies were all written."""
    try:
        commit = read_commit(io.BytesIO(segment[start:]))
        tree = Frontier(commit.first, split_hashes(commit.frontier))
        for record, stored in zip(commit.records, commit.stored_bodies, strict=True):
            tree.add(record.leaf)
            check_stored_body(record, stored)
        return parse_checkpoint(commit.checkpoint.decode()).root == tree.root()
    except (CheckFailed, *MALFORMED):
        return False


def read_commits(folder: Path) -> list[Commit]:
    """Reads all commits but a torn tail, and checks that the head is the checkpoint of one (step 6)."""
    head_path = folder / "head"
    require(head_path.is_file() and any(head_path.read_bytes()), "the head is missing")
    head = head_path.read_bytes()
    paths = sorted((folder / "segments").iterdir())
    commits: list[Commit] = []
    beyond_head = False
    for path in paths:
        records_so_far = sum(len(commit.records) for commit in commits)
        require(path.name == f"{records_so_far:020}", f"segment {path.name} is not named for its first record")
        segment = path.read_bytes()
        stream = io.BytesIO(segment)
        while stream.tell() < len(segment):
            start = stream.tell()
            if beyond_head and path == paths[-1] and is_torn(segment, start) and not is_whole(segment, start):
                break
            commits.append(read_commit(stream))
            if commits[-1].checkpoint == head:
                beyond_head = True
    require(beyond_head, "the head is no commit's checkpoint")
    return commits


def check_commits(commits: list[Commit]) -> Rules:
    """Steps 1, 2, 3, 5 and 7."""
    rules = Rules()
    tree = Frontier(0, [])
    origin = origin_of(commits[0].records[0].leaf)
    roots = {}
    previous = bytes(32)
    authority = 0
    for commit in commits:
        where = f"commit {commit.first}"
        require(commit.first == tree.size, f"{where}: it does not start at the next record")
        require(commit.frontier == b"".join(tree.hashes), f"{where}: its frontier is wrong")
        for record, stored in zip(commit.records, commit.stored_bodies, strict=True):
            record.require(record.index == tree.size, "its index is wrong")
            record.require(record.previous == previous, "its `previous` is wrong")
            record.require(record.authority == authority, "its `authority` is wrong")
            if record.kind >= FIRST_CONTROL_KIND:
                record.set_body(stored)
            if record.critical or Kind.ADMIT <= record.kind <= Kind.ERASED:
                authority = record.index
            previous = record.leaf
            tree.add(record.leaf)
            roots[tree.size] = tree.root()
        checkpoint = parse_checkpoint(commit.checkpoint.decode())
        stated = (checkpoint.origin, checkpoint.size, checkpoint.root, checkpoint.first)
        require(stated == (origin, tree.size, tree.root(), commit.first), f"{where}: its checkpoint does not match")
        rules.add_commit(commit.records, checkpoint)
    for record in rules.records.values():
        if record.kind == Kind.ANCHOR:
            anchored = parse_checkpoint(record.control["checkpoint"])
            is_ours = anchored.origin == origin and anchored.root == roots.get(anchored.size)
            record.require(is_ours, "it anchors a checkpoint that is not of this ledger")
    return rules


def check_stored_body(record: Record, stored: bytes) -> None:
    if record.seal is None:
        record.require(sha256(stored) == record.commitment, "its body does not hash to its commitment")
    else:
        record.require(sha256(stored) == record.seal[2], "its body does not hash to its seal")


def unwrap_data_keys(rules: Rules, identity: Path) -> dict[int, bytes]:
    require(identity.is_file(), "the age identity is no file")
    data_keys: dict[int, bytes] = {}
    for record in rules.records.values():
        if record.kind != Kind.DATA_KEY or record.subject in data_keys:
            continue
        command = ["age", "-d", "-i", str(identity)]
        unwrapped = subprocess.run(command, input=record.control["wrapped"], capture_output=True, check=False)
        # A key that is wrapped for someone else leaves its records locked.
        if unwrapped.returncode == 0:
            key_id = int.from_bytes(sha256(b"evl data key" + unwrapped.stdout)[:8])
            record.require(key_id == record.subject, "its data key has another id")
            data_keys[key_id] = unwrapped.stdout
    return data_keys


def open_body(record: Record, stored: bytes, data_keys: dict[int, bytes]) -> None:
    check_stored_body(record, stored)
    if record.seal is None:
        record.set_body(stored)
        return
    key_id, counter, _ = record.seal
    if key_id not in data_keys:
        return
    try:
        body = ChaCha20Poly1305(data_keys[key_id]).decrypt(counter.to_bytes(12), stored, record.commitment)
    except InvalidTag:
        raise CheckFailed(f"record {record.index}: its body does not decrypt") from None
    record.set_body(body)


def verify_ledger(folder: Path, trusted: Key, identity: Path | None) -> Rules:
    commits = read_commits(folder)
    rules = check_commits(commits)
    require(rules.admissions[0].key.point == trusted.point, "the key in record 0 is not the trusted one")
    data_keys = {}
    if identity is not None:
        data_keys = unwrap_data_keys(rules, identity)
    # Step 4 comes last, because an erasure follows the bodies that it exempts.
    for commit in commits:
        for record, stored in zip(commit.records, commit.stored_bodies, strict=True):
            if record.index not in rules.erasure_of:
                open_body(record, stored, data_keys)
            elif rules.erasure_of[record.index] in rules.finished_erasures:
                record.require(not any(stored), "it is erased, but its body is not all zeros")
    decode_contents([commit.records for commit in commits])
    return rules
