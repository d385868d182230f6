"""Compares the digests and subjects that a run stores with those that its records give."""

from reader.digests import digest_parts, parse_json, subject_of, text_of, utf8
from reader.identity import Run, is_readable, read_all
from reader.records import Kind, Record

CASE_KINDS = {Kind.RESPONSE, Kind.OUTCOME, Kind.GRADE, Kind.GRADE_DETAIL, Kind.LABEL, Kind.NOTE}


def check_case_subjects(records: list[Record]) -> None:
    """Takes all the records that name one run."""
    numberings = read_all(records, Kind.NUMBERING)
    if not numberings:
        return
    key = bytes.fromhex(numberings[0]["key"])
    for record in records:
        if record.kind in CASE_KINDS and record.content is not None:
            event = parse_json(record.content)
            digest = digest_parts(key, utf8(event["task"]), utf8(text_of(event["case"])))
            record.require(record.subject == subject_of(digest), "its subject is not its case's")


def checked_identity(records: list[Record]) -> bytes | None:
    """Returns a closed run's identity if it has one, after comparing all that was worked out with what is stored."""
    if not is_readable(records, Kind.PROFILE) or not is_readable(records, Kind.MANIFEST):
        return None
    run = Run(records)
    profile = [record for record in records if record.kind == Kind.PROFILE][-1]
    for task in run.responses:
        stored = run.stored_case_digests(task)
        profile.require(stored in (None, run.case_digests(task)), f"the digests of {task!r} are not its responses'")
    identity = run.identity()
    if profile.subject != run.profile_subject():
        # A run of format 1 has a profile of either format, as it may have been closed later. Nothing says which.
        is_format_1 = "name" in read_all(records, Kind.RUN)[0]
        profile.require(is_format_1, "its subject is not that of the run's settings")
        profile.require(identity is None or profile.subject == subject_of(identity), "its subject is not of the run")
    if identity is not None:
        profile.require(run.stored_identity in (None, identity.hex()), "the run's stored identity is not its own")
    return identity
