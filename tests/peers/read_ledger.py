"""A second verifier and reader, written from docs/format.md alone: read_ledger.py LEDGER KEY AGE_IDENTITY."""

import base64
import hashlib
import io
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

import cbor2
import zstandard
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

FIELDS = "version index previous time kind flags run subject author policy tags authority length commitment seal"
ADMIT, ERASURE, DATA_KEY, RESPONSE = 64, 67, 70, 8


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def root(leaves: list[bytes]) -> bytes:
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\x01" + root(leaves[:split]) + root(leaves[split:]))


def content(body: bytes) -> bytes:
    return zstandard.decompress(body[17:]) if body[16] == 1 else body[17:]


def read(ledger: str, trusted: str) -> list[tuple[dict[str, Any], bytes]]:
    data = b"".join(path.read_bytes() for path in sorted(Path(ledger, "segments").iterdir()))
    leaves: list[bytes] = []
    stream, keys, records = io.BytesIO(data), {}, []
    while header := stream.read(32):
        magic, first, count, entries_length, note_length, _ = struct.unpack(">4sQIIIQ", header)
        assert magic == b"evl1" and first == len(leaves)
        stream.read(32 * first.bit_count())
        encoded, note = stream.read(entries_length), stream.read(note_length)
        for _ in range(count):
            fields = cbor2.load(io.BytesIO(encoded))
            canonical = cbor2.dumps(fields, canonical=True)
            entry = dict(zip(FIELDS.split(), fields, strict=True))
            assert encoded.startswith(canonical) and entry["previous"] == (leaves[-1] if leaves else bytes(32))
            encoded = encoded[len(canonical) :]
            leaves.append(sha256(b"\x00" + canonical))
            records.append((entry, stream.read(entry["length"])))
            if entry["kind"] == ADMIT:
                keys[entry["index"]] = cbor2.loads(content(records[-1][1]))["key"]
        text, signature = note.rsplit(b"\n\n", 1)
        tree = base64.b64encode(root(leaves)).decode()
        assert text.decode() == f"evl/{leaves[0][:16].hex()}\n{len(leaves)}\n{tree}\ncommit {first}"
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(keys[entry["author"]].split("+", 2)[2])[1:])
        key.verify(base64.b64decode(signature.split()[-1])[4:], text + b"\n")
    assert keys[0] == trusted and note == Path(ledger, "head").read_bytes()
    return records


def main(ledger: str, trusted: str, identity: str) -> None:
    records, data_keys, erased = read(ledger, trusted), {}, set[int]()
    for entry, body in records:
        if entry["kind"] == ERASURE:
            erased.update(index for span in cbor2.loads(content(body))["targets"] for index in range(*span))
        if entry["kind"] == DATA_KEY:
            wrapped = cbor2.loads(content(body))["wrapped"]
            data_keys[entry["subject"]] = subprocess.check_output(["age", "-d", "-i", identity], input=wrapped)
    for entry, body in records:
        if entry["index"] in erased:
            assert not any(body)
            continue
        if entry["seal"]:
            key, counter, digest = entry["seal"]
            assert sha256(body) == digest
            body = ChaCha20Poly1305(data_keys[key]).decrypt(counter.to_bytes(12, "big"), body, entry["commitment"])
        assert sha256(body) == entry["commitment"]
        if entry["kind"] == RESPONSE:
            print(content(body).decode())


main(*sys.argv[1:])
