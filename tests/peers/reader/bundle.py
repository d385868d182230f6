"""Verifies a bundle, by steps 1 to 9."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from reader.notes import (
    CheckFailed,
    Checkpoint,
    Key,
    from_base64,
    origin_of,
    parse_checkpoint,
    parse_key,
    require,
    sha256,
)
from reader.records import Kind, Record, decode_contents, is_bytes, parse_cbor, parse_entry
from reader.rules import Rules
from reader.tree import Frontier, check_consistency, split_hashes

STATEMENT = "statement.dsse.json"
ENVELOPE = re.compile(
    r'\{"payload":"([^"]*)","payloadType":"application/vnd\.in-toto\+json","signatures":\[\{"sig":"([^"]*)"\}\]\}'
)
MAY_BE_WITHHELD = {
    Kind.WORDING,
    Kind.SITE,
    Kind.HEADER,
    Kind.RAW,
    Kind.RESPONSE,
    Kind.GRADE_DETAIL,
    Kind.CALL,
    Kind.DIGESTS,
    Kind.MANIFEST_DETAIL,
    Kind.SUMMARY_DETAIL,
    Kind.NOTE,
    Kind.REMARKS,
    Kind.SHARED,
    Kind.NUMBERING,
    Kind.KEYED_DIGESTS,
    Kind.KEYED_NAME,
    Kind.POLICY,
}


def read_members(path: Path) -> dict[str, bytes]:
    members = {}
    with zipfile.ZipFile(path) as archive:
        infos = archive.infolist()
        require(len(infos) <= 16, "the bundle has more than 16 members")
        require(sum(info.file_size for info in infos) <= 100 * path.stat().st_size, "the bundle expands too much")
        for info in infos:
            require(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.]*", info.filename), "a member's name is not allowed")
            require(info.filename not in members, "a member's name is repeated")
            members[info.filename] = archive.read(info)
    for name in (STATEMENT, "checkpoint", "records"):
        require(name in members, f"the bundle has no `{name}`")
    require(len(members[STATEMENT]) <= 16 * 2**20, "the statement is over 16 MiB")
    return members


def check_statement(members: dict[str, bytes]) -> dict[str, Any]:
    """Step 1."""
    envelope = ENVELOPE.fullmatch(members[STATEMENT].decode())
    if envelope is None:
        raise CheckFailed("the statement's envelope is not in its one form")
    payload = from_base64(envelope[1])
    statement = json.loads(payload)
    message = b"DSSEv1 28 application/vnd.in-toto+json %d %s" % (len(payload), payload)
    signer = parse_key(statement["predicate"]["signer"])
    require(signer.signed(message, from_base64(envelope[2])), "the statement is not signed by its signer")
    require(statement["_type"] == "https://in-toto.io/Statement/v1", "the statement is not in-toto's")
    require(statement["predicateType"] in ("urn:evl:bundle:v1", "urn:evl:bundle:v2"), "the statement is no bundle's")
    stated = [(subject["name"], subject["digest"]["sha256"]) for subject in statement["subject"]]
    found = [(name, sha256(data).hex()) for name, data in members.items() if name != STATEMENT]
    require(sorted(stated) == sorted(found), "the statement's subjects are not the bundle's members")
    return statement


def split_excerpts(data: bytes) -> list[dict[str, Any]]:
    excerpts = []
    end = 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start])
        require(end <= len(data), "an excerpt is cut short")
        excerpts.append(parse_cbor(data[start:end], "an excerpt"))
    return excerpts


def check_excerpt(excerpt: dict[str, Any], note: Checkpoint, latest: Checkpoint) -> list[Record]:
    """Steps 2 and 3. Returns the records that it shows."""
    where = f"excerpt {note.first}"
    tree = Frontier(note.first, split_hashes(excerpt["frontier"]))
    records = []
    for slot in excerpt["slots"]:
        if len(slot) == 1:
            require(is_bytes(slot[0], 32), f"{where}: a slot is no leaf hash")
            tree.add(slot[0])
            continue
        entry, body = slot
        record = parse_entry(entry)
        record.require(record.index == tree.size, "it is in another record's slot")
        if body is not None:
            record.set_body(body)
        records.append(record)
        tree.add(record.leaf)
    require(tree.size == note.size and tree.root() == note.root, f"{where}: its slots do not give its root")
    require(note.origin == latest.origin, f"{where}: it has another origin")
    check_consistency(note, latest, split_hashes(excerpt["consistency"]))
    return records


def check_signers(rules: Rules, latest: Checkpoint, signer: Key, trusted: Key) -> None:
    """Steps 5 and 6."""
    could_sign = [
        admission.key
        for admission in rules.admissions.values()
        if admission.revoked_at is None or admission.revoked_at >= latest.first
    ]
    require(any(latest.note.is_signed_by(key) for key in could_sign), "no admitted key signed the checkpoint")
    matching = [admission for admission in rules.active_admissions() if admission.key.point == signer.point]
    require(matching, "the statement's signer is not admitted, or is revoked")
    admission = matching[0]
    while admission.key.point != trusted.point:
        before = rules.admissions[admission.admitted_by]
        succeeds = admission.role == "owner" and before.name == admission.name and before.revoked_at is not None
        require(succeeds and before is not admission, "the statement's signer is not trusted")
        admission = before


def check_baseline(rules: Rules, name: str) -> None:
    """Step 7."""
    baselines = [record for record in rules.records.values() if record.kind == Kind.BASELINE]
    require(len(baselines) == 1, "the bundle does not have exactly one baseline")
    baseline = json.loads(baselines[0].content or b"{}")
    follower = rules.records.get(baselines[0].index + 1)
    stored_name = baseline.get("name", f"baseline-{baselines[0].index}")
    if follower is not None and follower.kind == Kind.BASELINE_NAME and follower.content is not None:
        stored_name = json.loads(follower.content)
    require(stored_name == name, "the baseline does not have the statement's name")
    runs = {bytes.fromhex(run["id"]) for run in baseline["runs"]}
    require(runs == set(rules.runs), "the runs shown are not the baseline's")
    require(runs == rules.closed_runs, "a run of the baseline is not closed")


def check_policies(rules: Rules) -> None:
    for record in rules.records.values():
        if record.policy is not None:
            policy = rules.records.get(record.policy)
            record.require(policy is not None and policy.kind == Kind.POLICY, "its policy is not shown")


def verify_bundle(path: Path, trusted: Key) -> Rules:
    members = read_members(path)
    statement = check_statement(members)
    predicate = statement["predicate"]
    latest = parse_checkpoint(members["checkpoint"].decode())
    require(latest.origin == predicate["origin"], "the checkpoint does not have the statement's origin")
    rules = Rules()
    commits = []
    earlier_notes = set()
    next_index = 0
    for excerpt in split_excerpts(members["records"]):
        note = parse_checkpoint(excerpt["note"])
        require(note.first >= next_index, "excerpts overlap, or are out of order")
        next_index = note.size
        records = check_excerpt(excerpt, note, latest)
        for record in records:
            if record.kind == Kind.ANCHOR:
                record.require(record.control["checkpoint"] in earlier_notes, "it anchors no earlier excerpt")
        # The commit that an anchor stamps may show no entry, and then has no author to check.
        if records:
            rules.add_commit(records, note)
        commits.append(records)
        earlier_notes.add(excerpt["note"])
    require(0 in rules.records, "record 0 is not shown")
    require(origin_of(rules.records[0].leaf) == latest.origin, "record 0 does not give the origin")
    for record in rules.records.values():
        if record.index in rules.erasure_of:
            record.body = None
        elif record.body is None:
            record.require(record.kind in MAY_BE_WITHHELD, "its body may not be withheld")
    decode_contents(commits)
    check_signers(rules, latest, parse_key(predicate["signer"]), trusted)
    check_baseline(rules, predicate["baseline"])
    if statement["predicateType"] != "urn:evl:bundle:v1":
        check_policies(rules)
    return rules
