"""Public keys, signed notes and checkpoints, and the error that every failed check raises."""

import base64
import hashlib
import re
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

FIELD_PRIME = 2**255 - 19
ORDER_8_Y = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
SMALL_ORDER_YS = {0, 1, FIELD_PRIME - 1, ORDER_8_Y, FIELD_PRIME - ORDER_8_Y}
CHECKPOINT_TEXT = re.compile(r"(evl/[0-9a-f]{32})\n([1-9][0-9]*)\n(\S{44})\ncommit (0|[1-9][0-9]*)\n")


class CheckFailed(Exception):
    """The evidence does not hold. The message names the check."""


def require(holds: object, failure: str) -> None:
    if not holds:
        raise CheckFailed(failure)


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def from_base64(text: str) -> bytes:
    data = base64.b64decode(text, validate=True)
    # Python ignores the spare bits of the last character, which would let a changed byte pass.
    require(base64.b64encode(data).decode() == text, "base64 is not canonical")
    return data


def has_small_order(point: bytes) -> bool:
    y = int.from_bytes(point, "little") % 2**255
    return y % FIELD_PRIME in SMALL_ORDER_YS


@dataclass
class Key:
    name: str
    id: bytes
    point: bytes

    def signed(self, message: bytes, signature: bytes) -> bool:
        # OpenSSL refuses non-canonical signatures, but accepts points of small order.
        if has_small_order(self.point) or has_small_order(signature[:32]):
            return False
        try:
            Ed25519PublicKey.from_public_bytes(self.point).verify(signature, message)
        except InvalidSignature:
            return False
        return True


def parse_key(text: str) -> Key:
    match = re.fullmatch(r"([^+\s\x00-\x1f\x7f-\x9f]+)\+([0-9a-f]{8})\+(\S{44})", text)
    if match is None:
        raise CheckFailed("a public key is not NAME+ID+BASE64")
    name = match[1]
    key_id = bytes.fromhex(match[2])
    data = from_base64(match[3])
    require(len(name.encode()) <= 128, "a public key's name is too long")
    require(len(data) == 33 and data[0] == 1, "a public key is not Ed25519")
    require(sha256(name.encode() + b"\n" + data)[:4] == key_id, "a public key has the wrong id")
    return Key(name, key_id, data[1:])


@dataclass
class Note:
    text: str
    signer_name: str
    signer_id: bytes
    signature: bytes

    def is_signed_by(self, key: Key) -> bool:
        if self.signer_name != key.name or self.signer_id != key.id:
            return False
        return key.signed(self.text.encode(), self.signature)


def parse_note(note: str) -> Note:
    text, _, signature_line = note.rpartition("\n\n")
    match = re.fullmatch(r"\u2014 (\S+) (\S{92})\n", signature_line)
    if match is None:
        raise CheckFailed("a signed note does not end in exactly one signature")
    data = from_base64(match[2])
    return Note(text + "\n", match[1], data[:4], data[4:])


@dataclass
class Checkpoint:
    note: Note
    origin: str
    size: int
    root: bytes
    first: int


def parse_checkpoint(text: str) -> Checkpoint:
    note = parse_note(text)
    match = CHECKPOINT_TEXT.fullmatch(note.text)
    if match is None:
        raise CheckFailed("a checkpoint does not have its four lines")
    checkpoint = Checkpoint(note, match[1], int(match[2]), from_base64(match[3]), int(match[4]))
    require(checkpoint.first < checkpoint.size, "a checkpoint's commit starts beyond its size")
    return checkpoint


def origin_of(first_leaf: bytes) -> str:
    return "evl/" + first_leaf[:16].hex()
