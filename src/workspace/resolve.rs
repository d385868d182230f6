//! From a RUN argument to a run: in the ledger, in a baseline, in a harness's files or in a bundle.

use super::{Notice, Session};
use crate::error::{At, Error, Result};
use crate::evidence::{Baseline, Digest, Disposition, KeepText, Provenance, Run, RunHeader, RunOrigin, Source};
use crate::import::{self, HarnessRun};
use crate::ledger::{AppendSummary, Appender, Key, Naming, NewRun, PolicyChoice, SharedRun, StoredRun};
use crate::proof::{Kind, RunId};
use crate::publish::{OnDisk, is_bundle};
use crate::verify::{BundledRun, FromLedger, open_bundle};
use crate::words::quoted;
use crate::{grade, progress};
use std::path::Path;
use std::sync::Arc;

/// The longest part of a file's name that becomes its run's name.
const NAME_BYTES_MAX: usize = 180;

pub struct Resolved {
    /// As the user would type it again.
    pub argument: String,
    pub place: Place,
    /// The baseline through which the run was named.
    pub baseline: Option<Baseline>,
}

pub enum Place {
    Files(Arc<HarnessRun>),
    Ledger(Arc<SharedRun>),
    Bundle(Arc<BundledRun>),
}

impl Resolved {
    pub fn source(&self) -> &dyn Source {
        match &self.place {
            Place::Files(log) => &**log,
            Place::Ledger(run) => &**run,
            Place::Bundle(run) => &**run,
        }
    }

    pub fn stored(&self) -> Option<StoredRun<'_>> {
        match &self.place {
            Place::Ledger(run) => Some(run.stored()),
            Place::Files(_) | Place::Bundle(_) => None,
        }
    }

    pub fn bundle_digest(&self) -> Result<Option<Digest>> {
        match &self.place {
            Place::Bundle(run) => run.bundle.digest(),
            Place::Files(_) | Place::Ledger(_) => Ok(None),
        }
    }

    /// The id that a ledger gave the run. Files have one only if the ledger at hand has imported them.
    pub fn id(&self, session: &Session) -> Result<Option<RunId>> {
        match &self.place {
            Place::Files(log) => {
                let Some(ledger) = session.ledger_if_any()? else { return Ok(None) };
                Ok(ledger.runs_made_from(&log.input(&log.digests()?)?)?.last().map(|run| run.id))
            }
            Place::Ledger(run) => Ok(Some(run.stored().id)),
            Place::Bundle(run) => Ok(Some(run.id)),
        }
    }

    /// None for files, which nobody has signed.
    pub fn provenance(&self) -> Result<Option<Provenance>> {
        match &self.place {
            Place::Files(_) => Ok(None),
            Place::Ledger(run) => run.stored().provenance().map(Some),
            Place::Bundle(run) => Ok(Some(run.provenance.clone())),
        }
    }

    /// The run, with its grades checked, under the name by which it was asked for.
    pub fn load(&self, keep: KeepText) -> Result<Run> {
        progress::while_reading("reading", self.bytes(), || self.read(keep))
    }

    fn read(&self, keep: KeepText) -> Result<Run> {
        let source: Arc<dyn Source> = match &self.place {
            Place::Files(log) => log.clone(),
            Place::Ledger(run) => run.clone(),
            Place::Bundle(run) => run.clone(),
        };
        let mut run = grade::load_shared(source, keep)?;
        run.name.clone_from(&self.argument);
        Ok(run)
    }

    fn bytes(&self) -> Option<u64> {
        match &self.place {
            Place::Files(log) => Some(size_of_files(log)),
            Place::Ledger(_) | Place::Bundle(_) => None,
        }
    }

    /// Why the run cannot stand as a baseline, whatever its contents.
    pub fn objections(&self, session: &Session) -> Result<Vec<String>> {
        let mut objections = Vec::new();
        if let Some(run) = self.stored() {
            for doubt in session.standing()?.err().unwrap_or_default() {
                objections.push(format!("{doubt}; {}", doubt.remedy()));
            }
            if let Some(baseline) = &self.baseline
                && let Some(successor) = run.ledger.successor(&baseline.name)?
            {
                objections.push(format!("the baseline was superseded by {successor}"));
            }
        }
        if matches!(&self.place, Place::Bundle(run) if run.bundle.predicate.superseded) {
            objections.push("the baseline was superseded".into());
        }
        if let Some(baseline) = &self.baseline
            && baseline.disposition != Disposition::Usable
        {
            objections.push(format!("the baseline was signed as \"{}\"", baseline.disposition.describe()));
        }
        Ok(objections)
    }
}

/// Loads two runs at once.
pub fn load_both([a, b]: [&Resolved; 2], keep: KeepText) -> Result<[Run; 2]> {
    let total = a.bytes().zip(b.bytes()).map(|(a, b)| a + b);
    let (a, b) = progress::while_reading("reading", total, || crate::parallel::join(|| a.read(keep), || b.read(keep)));
    Ok([a?, b?])
}

fn size_of_files(log: &HarnessRun) -> u64 {
    log.files.iter().filter_map(|path| std::fs::metadata(path).ok()).map(|file| file.len()).sum()
}

/// Splits `ARGUMENT#RUN`, unless the whole is itself a path.
pub fn split_selector(argument: &str) -> (&str, Option<&str>) {
    match argument.rsplit_once('#') {
        Some((place, selector)) if !Path::new(argument).exists() => (place, Some(selector)),
        _ => (argument, None),
    }
}

impl Session {
    pub fn resolve(&self, argument: &str) -> Result<Resolved> {
        let (place, selector) = split_selector(argument);
        pick(self.all_in(place)?, argument, place, selector)
    }

    /// As [`Self::resolve`], except that a baseline gives all of its runs.
    pub fn resolve_all(&self, argument: &str) -> Result<Vec<Resolved>> {
        let (place, selector) = split_selector(argument);
        let all = self.all_in(place)?;
        if selector.is_none() && all[0].baseline.is_some() {
            return Ok(all);
        }
        Ok(vec![pick(all, argument, place, selector)?])
    }

    /// At least one run.
    fn all_in(&self, place: &str) -> Result<Vec<Resolved>> {
        let is_path = Path::new(place).exists();
        let is_spelled_as_path = is_path && (place.contains('/') || place.starts_with('.'));
        let stored = if is_spelled_as_path { Vec::new() } else { self.in_ledger(place)? };
        let Some(first) = stored.first() else {
            if is_path {
                return self.on_disk(place);
            }
            let mut hint = String::from("`evl runs` lists what the ledger has");
            if let Some(ledger) = self.ledger_if_any()?
                && ledger.runs()?.iter().any(|run| run.opening.name_absent.is_some())
            {
                hint += "; a run whose name is locked or erased goes by its id";
            }
            let problem = format!("`{place}` is no file, no folder, and no run or baseline in the ledger");
            return Err(Error::input(problem).hint(hint));
        };
        let ids = |all: &[Resolved]| all.iter().map(|own| own.id(self)).collect::<Result<Vec<_>>>().ok();
        if is_path && self.on_disk(place).is_ok_and(|files| ids(&files) != ids(&stored)) {
            let id = first.id(self)?.map(|id| id.short()).unwrap_or_default();
            return Err(Error::input(format!(
                "`{place}` is a run in the ledger, and also a path that holds another run"
            ))
            .hint(format!("say ./{place} for the files, or {id} for the run")));
        }
        // The run comes from the ledger, so any doubt about the ledger bears on it.
        self.ledger()?;
        Ok(stored)
    }

    fn on_disk(&self, argument: &str) -> Result<Vec<Resolved>> {
        let path = Path::new(argument);
        let mut found = Vec::new();
        if is_bundle(path) {
            let bundle = open_bundle(OnDisk::open(path), &self.trust()?).at(argument)?;
            for mut run in bundle.runs() {
                // A ledger that cannot be read only leaves the bundle as it is.
                run.from_ledger = self.digests_from_ledger(&run).unwrap_or_default();
                let baseline = Some(bundle.baseline.clone());
                found.push(Resolved { argument: argument.into(), place: Place::Bundle(run.into()), baseline });
            }
        } else {
            for log in import::find(path, &self.workspace.hints)? {
                found.push(Resolved { argument: argument.into(), place: Place::Files(log.into()), baseline: None });
            }
        }
        Ok(found)
    }

    /// Whoever has a bundle's own ledger can compare with it, although the bundle withholds its digests.
    fn digests_from_ledger(&self, run: &BundledRun) -> Result<FromLedger> {
        let predicate = &run.bundle.predicate;
        if !predicate.scores_only || predicate.comparable {
            return Ok(FromLedger::default());
        }
        let Some(ledger) = self.ledger_if_any()?.filter(|ledger| ledger.checkpoint().origin == predicate.origin) else {
            return Ok(FromLedger::default());
        };
        let records =
            ledger.records(Key::Run(run.id), &|entry| matches!(entry.kind, Kind::DIGESTS | Kind::KEYED_DIGESTS))?;
        Ok(FromLedger { records, own_key: ledger.digest_key() })
    }

    fn in_ledger(&self, name: &str) -> Result<Vec<Resolved>> {
        let Some(ledger) = self.ledger_if_any()? else { return Ok(Vec::new()) };
        let baseline = ledger.baseline(name)?.map(|stored| stored.baseline);
        let mut runs = Vec::new();
        match &baseline {
            Some(baseline) => {
                for frozen in &baseline.runs {
                    runs.extend(ledger.run(frozen.id)?);
                }
            }
            None => runs.extend(ledger.find_run(name)?),
        }
        let resolved = |run| Resolved {
            argument: name.into(),
            place: Place::Ledger(SharedRun::new(ledger, run).into()),
            baseline: baseline.clone(),
        };
        Ok(runs.into_iter().map(resolved).collect())
    }

    /// For commands that read records: files count only if they were imported.
    pub fn resolve_stored(&self, argument: &str) -> Result<StoredRun<'_>> {
        self.stored(&self.resolve(argument)?)
    }

    fn stored(&self, resolved: &Resolved) -> Result<StoredRun<'_>> {
        if self.ledger_if_any()?.is_some()
            && let Some(id) = resolved.id(self)?
            && let Some(run) = self.ledger()?.run(id)?
        {
            return Ok(run);
        }
        let argument = &resolved.argument;
        let typed = quoted(argument);
        if !matches!(resolved.place, Place::Bundle(_)) {
            return Err(Error::input(format!("{argument} is not in the ledger")).hint(format!("evl import {typed}")));
        }
        Err(Error::input(format!("{argument} is a bundle, and this takes the ledger that it came from")).hint(format!(
            "name that ledger with --ledger, or read the bundle: `evl verify {typed}` proves all its records, \
            and `evl show {typed} --case ID` shows one case"
        )))
    }

    /// For commands that add a record of `kind` to a run: files are imported first, unless they already were.
    pub fn ensure_kept(&self, resolved: &Resolved, kind: Kind) -> Result<RunId> {
        let log = match &resolved.place {
            Place::Files(log) => log,
            Place::Ledger(run) => return Ok(run.stored().id),
            Place::Bundle(_) => return Ok(self.stored(resolved)?.id),
        };
        let run = self.appending(PolicyChoice::default(), |appender| {
            let imported = import_files(appender, log, None);
            // A key that cannot import is told the role that the whole command takes.
            if let (Err(_), Some(writer)) = (&imported, appender.opened()) {
                writer.require_role_for(kind)?;
            }
            imported
        })?;
        let id = run.id;
        if run.added > 0 {
            self.workspace.notify(Notice::Imported { argument: resolved.argument.clone(), run });
        }
        Ok(id)
    }
}

fn pick(mut all: Vec<Resolved>, argument: &str, place: &str, selector: Option<&str>) -> Result<Resolved> {
    let names: Vec<_> = all.iter().map(|resolved| resolved.source().name()).collect();
    let chosen = import::pick(&names, place, selector)?;
    Ok(Resolved { argument: argument.into(), ..all.swap_remove(chosen) })
}

/// Puts a harness's run in the ledger, under `name` or else under that of its file or folder.
pub fn import_files(appender: &mut Appender, log: &HarnessRun, name: Option<&str>) -> Result<AppendSummary> {
    let own_name = log.name.replace(|c: char| c == '#' || c.is_control(), "_");
    let own_name = &own_name[own_name.ceil_char_boundary(own_name.len().saturating_sub(NAME_BYTES_MAX))..];
    let mut header = RunHeader::new(name.unwrap_or(own_name), RunOrigin::Imported, log.format);
    header.sources = log.digests()?;
    let new = NewRun { input: Some(log.input(&header.sources)?), header, naming: Naming::of(&name) };
    let bytes = Some(size_of_files(log));
    progress::while_reading("importing", bytes, || appender.import_run(log, new))
}
