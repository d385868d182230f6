//! Reading a bundle. Nothing is handed out before it has been checked, offline and with no ledger.

use super::archive::{Archive, CHECKPOINT, RECORDS};
use super::attestation::Claims;
use super::excerpt::Excerpt;
use crate::audit;
use crate::error::{At, Error, Result};
use crate::evidence::{Absence, Baseline, Detail, Digest, RunHeader, Sink, Source};
use crate::ledger::{Verification, VerifyStatus};
use crate::proof::{Authority, Checkpoint, Entry, Kind, RunBook, RunId, control};
use crate::verify::{Record, RecordDecoder, Trust};
use crate::words::count;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A bundle whose records are proved. Only [`Bundle::verify`] and the writer of a bundle can make one.
pub struct Bundle {
    path: PathBuf,
    checkpoint: Checkpoint,
    authority: Authority,
    /// Of each excerpt as it was checked, so that reading it again gives those very bytes.
    excerpts: Vec<Digest>,
    openings: BTreeMap<RunId, (RunHeader, Entry)>,
    pub baseline: Baseline,
    pub claims: Claims,
    /// Who froze the baseline.
    pub frozen: Entry,
    withheld: usize,
    erased: usize,
}

#[derive(Clone)]
pub struct BundledRun {
    pub bundle: Arc<Bundle>,
    pub id: RunId,
    pub opening: RunHeader,
    pub entry: Entry,
    pub provenance: crate::evidence::Provenance,
}

impl Bundle {
    /// The bundle is only returned if its signer is trusted and nothing failed.
    /// With `regrade`, also checks that the scores follow from the grades, and the grades from the responses.
    pub fn verify(path: &Path, trust: &Trust, regrade: bool) -> Result<(Verification, Option<Arc<Self>>)> {
        let (mut report, mut opened) = (Verification::of(path.display()), None);
        let mut check = || {
            let (statement, signer) = Archive::open(path)?.statement()?;
            report.origin = Some(statement.predicate.origin.clone());
            report.require_trusted(&signer, trust, "bundle's signer");
            // A stranger's records are not even unpacked.
            if report.status != VerifyStatus::Verified {
                report.claims.proved.push("every member is as it was signed".into());
                report
                    .claims
                    .not_proved
                    .push("anything about the records: they are read only under a trusted key".into());
                return Ok(());
            }
            if [CHECKPOINT, RECORDS].iter().any(|name| statement.subject.iter().all(|member| member.name != *name)) {
                return Err(Error::failed("the statement does not cover the records"));
            }
            let bundle = Arc::new(Self::read(path, statement.predicate, &mut report)?);
            if !bundle.authority.active().any(|member| member.key.is(&signer)) {
                return Err(Error::failed(format!(
                    "the bundle is signed by {}, whom its ledger has not admitted",
                    signer.name()
                )));
            }
            bundle.state_claims(&mut report);
            bundle.runs().filter(|_| regrade).try_for_each(|run| run.recompute(&mut report))?;
            opened = Some(bundle);
            Ok(())
        };
        let outcome = check();
        let report = report.conclude(outcome)?;
        let is_verified = report.status == VerifyStatus::Verified;
        Ok((report, opened.filter(|_| is_verified)))
    }

    /// Proves every record, its author's right to sign it, and that each run is whole.
    pub(super) fn read(path: &Path, claims: Claims, report: &mut Verification) -> Result<Self> {
        let checkpoint = Checkpoint::parse(&Archive::open(path)?.small(CHECKPOINT)?).at(CHECKPOINT)?;
        let (mut authority, mut runs, mut excerpts, mut next) =
            (Authority::excerpted(), RunBook::default(), Vec::new(), 0);
        let (mut openings, mut baselines, mut withheld, mut checkpoints) =
            (BTreeMap::new(), Vec::new(), Vec::new(), BTreeMap::new());
        each_excerpt(path, |bytes| {
            let (own, records) = Excerpt::prove(bytes, &checkpoint)?;
            if own.first < next || records.iter().any(|record| record.entry.author != records[0].entry.author) {
                return Err(Error::failed(format!(
                    "record {}: its commit is repeated, out of order, or has several authors",
                    own.first
                )));
            }
            for record in &records {
                let entry = &record.entry;
                match &record.body {
                    Ok(body) if entry.is_authority() => authority.apply(entry, body)?,
                    Err(_) if !entry.kind.is_content() && entry.kind != Kind::NUMBERING => {
                        withheld.push((entry.index, true))
                    }
                    Err(_) => withheld.push((entry.index, false)),
                    Ok(_) => {}
                }
                authority.permit(entry)?;
                runs.add(
                    entry,
                    &record.leaf,
                    (entry.kind == Kind::CLOSE).then(|| record.control()).transpose()?.as_ref(),
                )?;
                match entry.kind {
                    Kind::RUN => openings.extend(
                        entry
                            .run
                            .map(|run| record.json().map(|opening| (run, (opening, entry.clone()))))
                            .transpose()?,
                    ),
                    Kind::BASELINE => baselines.push((record.json::<Baseline>()?, entry.clone())),
                    Kind::ANCHOR => {
                        let anchor: control::Anchor = record.control()?;
                        let size = checkpoints.get(&Digest::of(&anchor.checkpoint)).ok_or_else(|| {
                            Error::failed(format!("{record}: its time-stamp is for another checkpoint"))
                        })?;
                        report.anchors.push((*size, anchor));
                    }
                    _ => {}
                }
            }
            records.first().map(|first| authority.require_signed(first.entry.author, &own).at(first)).transpose()?;
            if records
                .first()
                .is_some_and(|first| first.entry.index == 0 && Checkpoint::origin_of(&first.leaf) != checkpoint.origin)
            {
                return Err(Error::failed("record 0: it is not the first record of this ledger"));
            }
            (next, report.records) = (own.size, report.records + records.len() as u64);
            checkpoints.insert(Digest::of(own.as_str()), own.size);
            excerpts.push(Digest::of(bytes));
            Ok(())
        })?;
        let (baseline, frozen) = baselines
            .pop()
            .filter(|(last, _)| baselines.is_empty() && last.name == claims.baseline)
            .ok_or_else(|| Error::failed("the bundle does not hold its one baseline"))?;
        // An earlier time-stamp would seem to date the baseline, and does not.
        report.anchors.retain(|(size, _)| *size > frozen.index);
        let absent = withheld.len();
        withheld.retain(|(index, _)| authority.erasure_of(*index).is_none());
        let problem = match withheld.iter().find(|(_, is_needed)| *is_needed) {
            Some((index, _)) => format!("record {index}: a score was left out, and no erasure lists it"),
            None if *runs.closed() != baseline.runs.iter().map(|run| run.id).collect::<BTreeSet<_>>()
                || runs.unfinished() > 0
                || baseline.runs.is_empty() =>
            {
                "the bundle's closed runs are not those of its baseline: records are missing".into()
            }
            None if claims.origin != checkpoint.origin => "the statement is about another ledger".into(),
            None if authority.unknown_critical().is_some() => {
                return Err(Error::unestablished(
                    "a record is critical, and of a kind that this version does not know",
                )
                .hint("upgrade evl"));
            }
            None => {
                return Ok(Self {
                    path: path.into(),
                    checkpoint,
                    authority,
                    excerpts,
                    openings,
                    baseline,
                    claims,
                    frozen,
                    withheld: withheld.len(),
                    erased: absent - withheld.len(),
                });
            }
        };
        Err(Error::failed(problem))
    }

    fn state_claims(&self, report: &mut Verification) {
        let signer = self.authority.member(self.frozen.author).map_or("", |member| &member.name);
        let (proved, not_proved) = (&mut report.claims.proved, &mut report.claims.not_proved);
        proved.push(format!(
            "every member is as it was signed, and {} are each signed by a key that was admitted to sign them",
            count(report.records, "record")
        ));
        proved.push(format!(
            "{signer} froze {} as \"{}\" in record {}, and no record of its {} was left out",
            self.baseline.name,
            self.baseline.disposition.describe(),
            self.frozen.index,
            count(self.openings.len(), "run")
        ));
        for (RunHeader { name, bundle, .. }, _) in self.openings.values() {
            proved.extend(bundle.map(|digest| format!("{name} cites, as what it repeats, the bundle {digest}")));
        }
        let held = if self.claims.scores_only { "prompts, responses, notes or local detail" } else { "local detail" };
        for (records, why) in
            [(self.withheld, format!("withheld for holding {held}")), (self.erased, "erased by an owner".into())]
        {
            not_proved.extend((records > 0).then(|| format!("the content of {}, {why}", count(records, "record"))));
        }
        not_proved.push("that the report inside follows from the records: `evl report BUNDLE` makes it afresh".into());
        let superseded = if self.claims.superseded { ", and that a later baseline corrects this one" } else { "" };
        not_proved.push(format!("that no revocation, label or attempt was left out. The signer claims so, with {} of the same identity{superseded}", count(self.claims.other_attempts, "other attempt")));
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The SHA-256 of the file.
    pub fn digest(&self) -> Result<Digest> {
        Digest::of_file(&self.path)
    }

    /// In the baseline's order.
    pub fn runs(self: &Arc<Self>) -> impl Iterator<Item = BundledRun> {
        let run = |id: RunId| {
            self.openings.get(&id).cloned().map(|(opening, entry)| BundledRun {
                bundle: self.clone(),
                id,
                provenance: crate::evidence::Provenance::new(id, &entry, &[entry.author], &self.authority)
                    .expect("checked"),
                opening,
                entry,
            })
        };
        self.baseline.runs.iter().filter_map(move |frozen| run(frozen.id))
    }
}

impl BundledRun {
    fn recompute(&self, report: &mut Verification) -> Result<()> {
        let (run, name) = (crate::grade::load(self, crate::evidence::KeepText::Nothing)?, &self.opening.name);
        let (check, frozen) =
            (audit::check(&run), self.bundle.baseline.runs.iter().find(|frozen| frozen.id == self.id));
        if frozen.is_some_and(|frozen| frozen.identity != check.identity) && check.cases.erased == 0 {
            report
                .claims
                .not_proved
                .push(format!("that {name} has the identity under which it was frozen: these records give another"));
        }
        let (claims, scores) =
            (&mut report.claims, || check.scores.iter().filter(|score| !score.is_suite || score.agrees.is_some()));
        let unchecked: Vec<_> = scores().filter_map(|score| score.unchecked.as_ref()).collect();
        claims.not_proved.extend(
            unchecked
                .first()
                .map(|why| format!("not checked: {} of {name}, because {why}", count(unchecked.len(), "score"))),
        );
        let followed = scores().filter(|score| score.recomputed.is_some() && score.agrees != Some(false)).count();
        claims.proved.extend(
            (followed > 0).then(|| format!("the scores of {name} follow from its grades ({followed} checked)")),
        );
        claims.not_proved.extend(
            (followed + unchecked.len() == 0).then(|| format!("not checked: {name} has no score left to check")),
        );
        let lacking = run.all_cases().filter(|(_, case)| case.absence.is_some()).count();
        let mut counts = crate::evidence::GradeCounts::default();
        let mut is_contradicted = false;
        for check in run.grade_checks.values().flat_map(|checks| checks.values()) {
            counts += check.counts();
            is_contradicted |=
                check.contradicted() > 0 && check.grader() == Some(crate::evidence::GraderOrigin::Declared);
        }
        match crate::grade::Regrade::of(&run) {
            Ok(regrade) => {
                claims.proved.push(format!(
                    "the grades of {name} follow from its responses, by built-in graders ({} checked)",
                    counts.reproduced
                ));
                if !regrade.covers_every_grade {
                    claims.not_proved.push(format!("not checked: {} of {name}", count(counts.unchecked, "grade")));
                }
            }
            Err(why) if lacking < run.all_cases().count() => claims
                .not_proved
                .push(format!("not checked: that the grades of {name} follow from its responses, because {why}")),
            Err(_) => {}
        }
        claims.not_proved.extend((lacking > 0).then(|| {
            format!(
                "not checked: the grades of {} of {name}, whose responses are withheld or erased",
                count(lacking, "case")
            )
        }));
        let known = check.findings.iter().filter(|finding| finding.class != audit::Class::Evidence);
        claims.not_proved.extend(known.map(|finding| format!("that {name} is sound: {}", finding.message)));
        if let Some(score) = scores().find(|score| score.agrees == Some(false)) {
            report
                .add(Error::failed(format!("in {name}, the score of {} does not follow from its grades", score.task)));
        }
        if is_contradicted {
            report.add(Error::failed(format!(
                "in {name}, the built-in graders give {} grade(s) otherwise than recorded",
                counts.contradicted
            )));
        }
        Ok(())
    }
}

impl Source for BundledRun {
    fn name(&self) -> &str {
        &self.opening.name
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let bundle = &*self.bundle;
        let (mut decoder, mut expected) = (RecordDecoder::new(&bundle.authority, want), bundle.excerpts.iter());
        let changed = || Error::failed("the bundle changed while it was being read");
        each_excerpt(&bundle.path, |bytes| {
            (expected.next() == Some(&Digest::of(bytes))).then_some(()).ok_or_else(changed)?;
            let (_, mut records) = Excerpt::prove(bytes, &bundle.checkpoint)?;
            records.retain(|record| record.entry.run == Some(self.id));
            records
                .iter_mut()
                .filter(|record| bundle.authority.erasure_of(record.entry.index).is_some())
                .for_each(|record: &mut Record| record.body = Err(Absence::Erased));
            sink(decoder.items(&records)?)
        })?;
        expected.next().map_or(Ok(()), |_| Err(changed()))
    }
}

/// `records` is a sequence of excerpts, each after its length in four bytes.
fn each_excerpt(path: &Path, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut archive = Archive::open(path)?;
    let (mut records, mut bytes) = (crate::progress::counted(archive.member(RECORDS)?), Vec::new());
    let mut read = |length: u64, bytes: &mut Vec<u8>| {
        bytes.clear();
        (&mut records).take(length).read_to_end(bytes).map_err(Error::failed)
    };
    while read(4, &mut bytes)? > 0 {
        let length = bytes[..].try_into().map_or(u32::MAX, u32::from_be_bytes);
        if read(length.into(), &mut bytes)? != length as usize {
            return Err(Error::failed("the records are cut short"));
        }
        take(&bytes)?;
    }
    Ok(())
}
