"""A second verifier for evl, written from docs/format.md alone.

usage: read_ledger.py ledger FOLDER KEY [AGE_IDENTITY_FILE]
       read_ledger.py bundle ZIP KEY
       read_ledger.py proof FILE KEY BODY_FILE
       read_ledger.py receipt FILE KEY

KEY is the text of a public key that you trust. Prints a JSON line for each record that can be read, and for each closed
run that has an identity. If a check fails, names it, on standard error, and exits 1.
It does not look inside time-stamp tokens, or recompute grades and scores.
"""

import json
import re
import sys
import tomllib
import zipfile
import zlib
from pathlib import Path

from reader.bundle import verify_bundle
from reader.digests import Json
from reader.folder import verify_ledger
from reader.notes import CheckFailed, Key, from_base64, parse_checkpoint, parse_key, parse_note, require, sha256
from reader.records import MALFORMED, Record, base_commitment, decode_body, parse_cbor, parse_entry
from reader.rules import Rules
from reader.runs import check_case_subjects, checked_identity
from reader.tree import check_inclusion

PROOF = re.compile(r"c2sp\.org/tlog-proof@v1\nextra (\S+)\nindex (0|[1-9][0-9]*)\n((?:\S{44}\n)*)\n(.*)", re.DOTALL)
TAG_SIZE = 16
RECEIPT_HEADING = "# evl erasure receipt, version 1\n"
RECEIPT_KEYS = {"ledger", "time", "reason", "record", "leaf", "erased_records", "erased_runs", "remaining", "unread"}


def verify_proof(path: Path, trusted: Key, body_path: Path) -> Record:
    proof = PROOF.fullmatch(path.read_bytes().decode())
    if proof is None:
        raise CheckFailed("the proof is not a tlog-proof")
    record = parse_entry(from_base64(proof[1]))
    hashes = [from_base64(line) for line in proof[3].split()]
    checkpoint = parse_checkpoint(proof[4])
    require(record.index == int(proof[2]), "the entry does not have the proof's index")
    require(record.index >= checkpoint.first, "the record is not in the checkpoint's commit")
    check_inclusion(record.index, record.leaf, hashes, checkpoint)
    require(checkpoint.note.is_signed_by(trusted), "the checkpoint is not signed by the trusted key")

    data = body_path.read_bytes()
    size = record.length if record.seal is None else record.length - TAG_SIZE
    record.set_body(data[:size])
    bodies = [data[:size]]
    if len(data) > size:
        for base in parse_cbor(data[size:], "the list of bases"):
            require(sha256(base) == base_commitment(bodies[-1]), "a base does not hash to its commitment")
            bodies.append(base)
    require(base_commitment(bodies[-1]) is None, "the body file lacks a base")
    content = b""
    for body in reversed(bodies):
        content = decode_body(body, content)
    record.content = content
    return record


def verify_receipt(path: Path, trusted: Key) -> None:
    note = parse_note(path.read_bytes().decode())
    require(note.is_signed_by(trusted), "the receipt is not signed by the trusted key")
    require(note.text.startswith(RECEIPT_HEADING), "the note is no erasure receipt")
    require(set(tomllib.loads(note.text)) == RECEIPT_KEYS, "the receipt does not have exactly a receipt's keys")


def describe_record(record: Record) -> Json:
    if record.control:
        content = json.dumps(record.control, default=bytes.hex)
    else:
        content = (record.content or b"").decode(errors="replace")
    return {"index": record.index, "kind": record.kind, "content": content}


def check_and_describe(rules: Rules) -> list[Json]:
    records = list(rules.records.values())
    lines = [describe_record(record) for record in records if record.content is not None]
    for run, members in rules.runs.items():
        check_case_subjects([record for record in records if record.run == run])
        if run is not None and run in rules.closed_runs:
            identity = checked_identity(members)
            if identity is not None:
                lines.append({"run": run.hex(), "identity": identity.hex()})
    return lines


def run_command(arguments: list[str]) -> list[Json]:
    match arguments:
        case ["ledger", folder, key]:
            return check_and_describe(verify_ledger(Path(folder), parse_key(key.strip()), None))
        case ["ledger", folder, key, identity]:
            return check_and_describe(verify_ledger(Path(folder), parse_key(key.strip()), Path(identity)))
        case ["bundle", path, key]:
            return check_and_describe(verify_bundle(Path(path), parse_key(key.strip())))
        case ["proof", path, key, body]:
            return [describe_record(verify_proof(Path(path), parse_key(key.strip()), Path(body)))]
        case ["receipt", path, key]:
            verify_receipt(Path(path), parse_key(key.strip()))
            return []
    print(__doc__, file=sys.stderr)
    sys.exit(2)


def main() -> None:
    try:
        lines = run_command(sys.argv[1:])
    except CheckFailed as failure:
        sys.exit(f"failed: {failure}")
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        sys.exit(f"failed: the input cannot be read: {error}")
    except (*MALFORMED, OverflowError) as error:
        sys.exit(f"failed: the input is malformed: {type(error).__name__}: {error}")
    for line in lines:
        print(json.dumps(line))


if __name__ == "__main__":
    main()
