"""The RFC 6962 tree: frontiers, and the proofs of RFC 9162."""

from reader.notes import Checkpoint, require, sha256


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry)


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right)


def split_hashes(joined: bytes) -> list[bytes]:
    require(len(joined) % 32 == 0, "a list of hashes is cut short")
    return [joined[start : start + 32] for start in range(0, len(joined), 32)]


class Frontier:
    def __init__(self, size: int, hashes: list[bytes]) -> None:
        require(size >= 0 and len(hashes) == size.bit_count(), "a frontier does not fit its size")
        self.size = size
        self.hashes = hashes

    def add(self, leaf: bytes) -> None:
        bits = self.size
        while bits & 1:
            leaf = node_hash(self.hashes.pop(), leaf)
            bits >>= 1
        self.hashes.append(leaf)
        self.size += 1

    def root(self) -> bytes:
        root = self.hashes[-1]
        for left in reversed(self.hashes[:-1]):
            root = node_hash(left, root)
        return root


def climb(index: int, last: int, start: bytes, path: list[bytes]) -> tuple[bytes, bytes]:
    """Follows a path up from a node. Returns the root of the tree that ends at that node, and of the whole tree."""
    earlier_root = start
    root = start
    for sibling in path:
        require(last > 0, "a proof's path is too long")
        if index & 1 or index == last:
            earlier_root = node_hash(sibling, earlier_root)
            root = node_hash(sibling, root)
            while index > 0 and not index & 1:
                index >>= 1
                last >>= 1
        else:
            root = node_hash(root, sibling)
        index >>= 1
        last >>= 1
    require(last == 0, "a proof's path is too short")
    return earlier_root, root


def check_inclusion(index: int, leaf: bytes, path: list[bytes], checkpoint: Checkpoint) -> None:
    require(index < checkpoint.size, "the proof's index is beyond its checkpoint")
    _, root = climb(index, checkpoint.size - 1, leaf, path)
    require(root == checkpoint.root, "the inclusion proof does not lead to the checkpoint's root")


def check_consistency(old: Checkpoint, new: Checkpoint, path: list[bytes]) -> None:
    failure = f"the consistency proof from {old.size} records does not lead to the checkpoint"
    if old.size == new.size:
        require(not path and old.root == new.root, failure)
        return
    require(old.size < new.size and path, failure)
    if old.size.bit_count() == 1:
        path = [old.root, *path]
    index = old.size - 1
    last = new.size - 1
    while index & 1:
        index >>= 1
        last >>= 1
    require(climb(index, last, path[0], path[1:]) == (old.root, new.root), failure)
