"""The rules that ledgers and bundles share: authority, erasure, and the opening and closing of runs."""

from dataclasses import dataclass

from reader.notes import Checkpoint, Key, parse_key, require, sha256
from reader.records import FIRST_CONTROL_KIND, FIRST_KIND_ABOUT_RUNS, KNOWN_KINDS, Kind, Record

REVIEWER_KINDS = {Kind.LABEL, Kind.NOTE, Kind.BASELINE, Kind.BASELINE_NAME, Kind.BASELINE_WORDING}
OWNER_KINDS = {
    Kind.REASON,
    Kind.RECEIPT,
    Kind.ADMIT,
    Kind.REVOKE,
    Kind.HOLD,
    Kind.ERASURE,
    Kind.RELEASE,
    Kind.RELEASE_DIGESTS,
    Kind.RELEASE_RUN,
}


@dataclass
class Admission:
    key: Key
    name: str
    role: str
    admitted_by: int
    revoked_at: int | None = None


class Rules:
    """Takes commits in order. In a bundle, these are only the records that it shows."""

    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.admissions: dict[int, Admission] = {}
        # None stands for the whole ledger.
        self.held: set[bytes | None] = set()
        self.erased_ranges: list[range] = []
        self.erasure_of: dict[int, int] = {}
        self.finished_erasures: set[int] = set()
        self.runs: dict[bytes | None, list[Record]] = {}
        self.closed_runs: set[bytes | None] = set()

    def active_admissions(self) -> list[Admission]:
        return [admission for admission in self.admissions.values() if admission.revoked_at is None]

    def add_commit(self, records: list[Record], checkpoint: Checkpoint) -> None:
        author = records[0].author
        for record in records:
            record.require(record.author == author, "its commit has several authors")
            self.check_author(record)
            self.apply_authority(record)
            self.apply_to_run(record)
            self.records[record.index] = record
        is_signed = checkpoint.note.is_signed_by(self.admissions[author].key)
        require(is_signed, f"commit {checkpoint.first}: its checkpoint is not signed by its author")

    def check_author(self, record: Record) -> None:
        if record.index == 0:
            admits_owner = record.kind == Kind.ADMIT and record.control["role"] == "owner"
            record.require(admits_owner and record.author == 0, "it must admit an owner, with author 0")
            return
        record.require(record.author in self.admissions, "its author was not admitted")
        author = self.admissions[record.author]
        record.require(author.revoked_at is None, "its author was revoked")
        if record.kind in OWNER_KINDS:
            record.require(author.role == "owner", "its author is no owner")
        if record.kind in REVIEWER_KINDS:
            record.require(author.role != "recorder", "its author is no reviewer")
        if record.critical and author.role == "owner":
            record.require(record.kind in KNOWN_KINDS, "an owner marked its unknown kind critical")

    def apply_authority(self, record: Record) -> None:
        if record.kind == Kind.ADMIT:
            self.admit(record)
        elif record.kind == Kind.REVOKE:
            self.revoke(record)
        elif record.kind == Kind.HOLD:
            if record.control["held"]:
                self.held.add(record.run)
            else:
                self.held.discard(record.run)
        elif record.kind == Kind.ERASURE:
            self.erase(record)
        elif record.kind == Kind.ERASED:
            erasure = self.records.get(record.control["erasure"])
            record.require(erasure is not None and erasure.kind == Kind.ERASURE, "it names no earlier erasure")
            self.finished_erasures.add(record.control["erasure"])

    def admit(self, record: Record) -> None:
        key = parse_key(record.control["key"])
        role = record.control["role"]
        record.require(role in ("recorder", "reviewer", "owner"), "it gives an unknown role")
        for admission in self.active_admissions():
            record.require(admission.key.point != key.point, "it admits a key that is already admitted")
        self.admissions[record.index] = Admission(key, record.control["name"], role, record.author)

    def revoke(self, record: Record) -> None:
        record.require(record.control["admitted"] in self.admissions, "it revokes a key that was not admitted")
        revoked = self.admissions[record.control["admitted"]]
        record.require(revoked.revoked_at is None, "it revokes a key again")
        revoked.revoked_at = record.index
        record.require(any(admission.role == "owner" for admission in self.active_admissions()), "it leaves no owner")

    def erase(self, record: Record) -> None:
        record.require(None not in self.held and record.run not in self.held, "it erases under a hold")
        for start, end in record.control["targets"]:
            record.require(0 <= start < end <= record.index, "a range is empty, or does not precede it")
            for other in self.erased_ranges:
                record.require(end <= other.start or other.stop <= start, "its ranges overlap an erasure's")
            self.erased_ranges.append(range(start, end))
            for target in self.records.values():
                if start <= target.index < end:
                    record.require(target.run == record.run, f"its target {target.index} is of another run")
                    is_erasable = target.kind != Kind.RUN and target.kind < FIRST_CONTROL_KIND
                    record.require(is_erasable, f"its target {target.index} can never be erased")
                    self.erasure_of[target.index] = record.index

    def apply_to_run(self, record: Record) -> None:
        if record.kind == Kind.RUN:
            record.require(record.run is not None and record.run not in self.runs, "it opens no new run")
            self.runs[record.run] = [record]
        elif record.kind < FIRST_KIND_ABOUT_RUNS or record.kind == Kind.CLOSE:
            record.require(record.run in self.runs and record.run not in self.closed_runs, "its run is not open")
            members = self.runs[record.run]
            if record.kind != Kind.CLOSE:
                members.append(record)
            else:
                digest = sha256(b"".join(member.leaf for member in members))
                record.require(record.control["count"] == len(members), "the close has the wrong count")
                record.require(record.control["digest"] == digest, "the close has the wrong digest")
                self.closed_runs.add(record.run)
