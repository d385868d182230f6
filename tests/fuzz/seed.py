"""Writes the first inputs of the fuzz target `evidence` to a folder, from the frozen fixtures."""

import io
import sys
import zipfile
from pathlib import Path

import cbor2

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures/format-1"
ANCHOR_KIND = 73
# A body starts with its salt and its codec.
CONTENT_START = 17


def time_stamps(records: bytes) -> list[bytes]:
    found = []
    stream = io.BytesIO(records)
    while length := stream.read(4):
        for slot in cbor2.loads(stream.read(int.from_bytes(length, "big")))["slots"]:
            if len(slot) == 2 and cbor2.loads(slot[0])[4] == ANCHOR_KIND:
                anchor = cbor2.loads(slot[1][CONTENT_START:])
                found.append(anchor["checkpoint"].encode() + b"\0" + anchor["token"])
    return found


def main(corpus: Path) -> None:
    records = zipfile.ZipFile(FIXTURES / "released.zip").read("records")
    seeds = [path.read_bytes() for path in FIXTURES.glob("*.zip")]
    seeds += [(FIXTURES / "c4.proof").read_bytes() + b"\0" + (FIXTURES / "c4.body").read_bytes()]
    seeds += [records, *time_stamps(records)]
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
