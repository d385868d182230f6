//! From a RUN argument to a run: in the ledger, in a baseline, in a harness's files or in a bundle.

use super::context::{Context, PolicyArguments};
use super::{bar, screen};
use crate::error::{Error, Result};
use crate::evidence::{Disposition, Run, Source};
use crate::import::{self, HarnessRun};
use crate::ledger::{AppendSummary, Appender, Baseline, RunHeader, RunOrigin, StoredRun};
use crate::proof::{Kind, RunId};
use crate::publish::{Bundle, BundledRun, is_bundle};
use crate::words::quoted;
use std::path::Path;

pub struct Resolved<'a> {
    /// As the user would type it again.
    pub argument: String,
    pub place: Place<'a>,
    /// The baseline through which the run was named.
    pub baseline: Option<Baseline>,
}

pub enum Place<'a> {
    Files(HarnessRun),
    Ledger(Box<StoredRun<'a>>),
    Bundle(Box<BundledRun>),
}

impl<'a> Resolved<'a> {
    pub fn source(&self) -> &dyn Source {
        match &self.place {
            Place::Files(log) => log,
            Place::Ledger(run) => &**run,
            Place::Bundle(run) => &**run,
        }
    }

    pub fn stored(&self) -> Option<&StoredRun<'a>> {
        if let Place::Ledger(run) = &self.place { Some(run) } else { None }
    }

    pub fn bundle_digest(&self) -> Result<Option<crate::evidence::Digest>> {
        if let Place::Bundle(run) = &self.place { run.bundle.digest().map(Some) } else { Ok(None) }
    }

    /// The id that the run has in a ledger, or would get there.
    pub fn id(&self) -> Result<RunId> {
        match &self.place {
            Place::Files(log) => Ok(RunId::of_files(&log.digests()?, log.part.as_deref())),
            Place::Ledger(run) => Ok(run.id),
            Place::Bundle(run) => Ok(run.id),
        }
    }

    pub fn load(&self) -> Result<Run> {
        bar::while_reading("reading", self.bytes(), || Run::load(self.source())).map(|run| self.named(run))
    }

    /// With all its text, for pages and sheets that show every case.
    pub fn load_whole(&self) -> Result<Run> {
        bar::while_reading("reading", self.bytes(), || Run::load_keeping(self.source(), Run::WHOLE_TEXT_BYTES))
            .map(|run| self.named(run))
    }

    fn named(&self, mut run: Run) -> Run {
        run.name.clone_from(&self.argument);
        run
    }

    fn bytes(&self) -> Option<u64> {
        if let Place::Files(log) = &self.place { Some(size_of_files(log)) } else { None }
    }

    /// Why the run cannot stand as a baseline, whatever its contents.
    pub fn objections(&self, context: &Context) -> Result<Vec<String>> {
        let mut objections = Vec::new();
        if let Some(run) = self.stored() {
            objections.extend(run.ledger.objections(&context.trust()?)?);
            let successor =
                self.baseline.as_ref().map(|baseline| run.ledger.successor(&baseline.name)).transpose()?.flatten();
            objections.extend(successor.map(|successor| format!("the baseline was superseded by {successor}")));
        }
        let is_superseded = matches!(&self.place, Place::Bundle(run) if run.bundle.claims.superseded);
        objections.extend(is_superseded.then(|| "the baseline was superseded".into()));
        let disposition = self
            .baseline
            .as_ref()
            .map(|baseline| baseline.disposition)
            .filter(|disposition| *disposition != Disposition::Usable);
        objections.extend(
            disposition.map(|disposition| format!("the baseline was signed as \"{}\"", disposition.describe())),
        );
        Ok(objections)
    }
}

pub fn load_both(resolved: [&Resolved; 2], whole: bool) -> Result<[Run; 2]> {
    let total = resolved[0].bytes().zip(resolved[1].bytes()).map(|(a, b)| a + b);
    let load = |side: usize| {
        if whole {
            Run::load_keeping(resolved[side].source(), Run::WHOLE_TEXT_BYTES)
        } else {
            Run::load(resolved[side].source())
        }
    };
    let (a, b) = bar::while_reading("reading", total, || rayon::join(|| load(0), || load(1)));
    Ok([resolved[0].named(a?), resolved[1].named(b?)])
}

fn size_of_files(log: &HarnessRun) -> u64 {
    log.files.iter().filter_map(|path| std::fs::metadata(path).ok()).map(|file| file.len()).sum()
}

/// Splits `ARGUMENT#RUN`, unless the whole is itself a path.
pub fn split_selector(argument: &str) -> (&str, Option<&str>) {
    let split = argument.rsplit_once('#').filter(|_| !Path::new(argument).exists());
    split.map_or((argument, None), |(place, selector)| (place, Some(selector)))
}

impl Context {
    pub fn resolve(&self, argument: &str) -> Result<Resolved<'_>> {
        let (place, selector) = split_selector(argument);
        pick(self.all_in(place)?, argument, place, selector)
    }

    /// As [`Self::resolve`], except that a baseline gives all of its runs.
    pub fn resolve_all(&self, argument: &str) -> Result<Vec<Resolved<'_>>> {
        let (place, selector) = split_selector(argument);
        let all = self.all_in(place)?;
        if selector.is_none() && all[0].baseline.is_some() {
            Ok(all)
        } else {
            Ok(vec![pick(all, argument, place, selector)?])
        }
    }

    /// At least one run.
    fn all_in(&self, place: &str) -> Result<Vec<Resolved<'_>>> {
        let is_path = Path::new(place).exists();
        let stored = if is_path && (place.contains('/') || place.starts_with('.')) {
            Vec::new()
        } else {
            self.in_ledger(place)?
        };
        let ids = |all: &[Resolved]| all.iter().map(Resolved::id).collect::<Result<Vec<_>>>();
        match stored.first() {
            None if is_path => self.on_disk(place),
            None => Err(Error::input(format!("`{place}` is no file, no folder, and no run or baseline in the ledger"))
                .hint("`evl runs` lists what the ledger has")),
            Some(first) if is_path && self.on_disk(place).is_ok_and(|files| ids(&files).ok() != ids(&stored).ok()) => {
                Err(Error::input(format!("`{place}` is a run in the ledger, and also a path that holds another run"))
                    .hint(format!("say ./{place} for the files, or {} for the run", first.id()?.short())))
            }
            Some(_) => Ok(stored),
        }
    }

    fn on_disk(&self, argument: &str) -> Result<Vec<Resolved<'_>>> {
        let (path, resolved) =
            (Path::new(argument), |place, baseline| Resolved { argument: argument.into(), place, baseline });
        if !is_bundle(path) {
            return Ok(import::find(path, &self.hints)?
                .into_iter()
                .map(|log| resolved(Place::Files(log), None))
                .collect());
        }
        let (mut report, bundle) = Bundle::verify(path, &self.trust()?, false)?;
        let bundle = bundle
            .ok_or_else(|| report.problems.pop().unwrap_or_else(|| Error::failed("it does not verify")).at(argument))?;
        Ok(bundle.runs().map(|run| resolved(Place::Bundle(Box::new(run)), Some(bundle.baseline.clone()))).collect())
    }

    fn in_ledger(&self, name: &str) -> Result<Vec<Resolved<'_>>> {
        let Some(ledger) = self.ledger_if_any()? else { return Ok(Vec::new()) };
        let baseline = ledger.baseline(name)?.map(|stored| stored.baseline);
        let runs = match &baseline {
            Some(baseline) => {
                baseline.runs.iter().filter_map(|run| ledger.run(run.id).transpose()).collect::<Result<Vec<_>>>()?
            }
            None => Vec::from_iter(ledger.find_run(name)?),
        };
        Ok(runs
            .into_iter()
            .map(|run| Resolved {
                argument: name.into(),
                place: Place::Ledger(Box::new(run)),
                baseline: baseline.clone(),
            })
            .collect())
    }

    /// For commands that read records: files count only if they were imported.
    pub fn resolve_stored(&self, argument: &str) -> Result<StoredRun<'_>> {
        self.stored(&self.resolve(argument)?)
    }

    fn stored(&self, resolved: &Resolved) -> Result<StoredRun<'_>> {
        let (argument, typed) = (&resolved.argument, quoted(&resolved.argument));
        let absent = || {
            match resolved.place {
            Place::Bundle(_) => {
                Error::input(format!("{argument} is a bundle, and this takes the ledger that it came from")).hint(format!(
                    "name that ledger with --ledger, or read the bundle: `evl verify {typed}` proves all its records, and `evl show {typed} --case ID` shows one case"
                ))
            }
            _ => Error::input(format!("{argument} is not in the ledger")).hint(format!("evl import {typed}")),
        }
        };
        self.ledger_if_any()?.map(|ledger| ledger.run(resolved.id()?)).transpose()?.flatten().ok_or_else(absent)
    }

    /// For commands that add a record of `kind` to a run: files are imported first, unless they already were.
    pub fn ensure_kept(&self, resolved: &Resolved, kind: Kind) -> Result<RunId> {
        let log = match &resolved.place {
            Place::Files(log) => log,
            Place::Ledger(run) => return Ok(run.id),
            Place::Bundle(_) => return Ok(self.stored(resolved)?.id),
        };
        let kept = self.appending(&PolicyArguments::default(), |appender| {
            // A key that cannot import is told the role that the whole command takes.
            keep(appender, log, None).map_err(|error| {
                appender.opened().and_then(|writer| writer.require_role_for(kind).err()).unwrap_or(error)
            })
        })?;
        if kept.added > 0 {
            screen::tell(format!("Imported {} as {}, under the policy {}", resolved.argument, kept.name, kept.policy));
        }
        Ok(kept.id)
    }
}

fn pick<'a>(mut all: Vec<Resolved<'a>>, argument: &str, place: &str, selector: Option<&str>) -> Result<Resolved<'a>> {
    let at = import::pick(&all.iter().map(|resolved| resolved.source().name()).collect::<Vec<_>>(), place, selector)?;
    Ok(Resolved { argument: argument.into(), ..all.swap_remove(at) })
}

pub fn keep(appender: &mut Appender, log: &HarnessRun, name: Option<&str>) -> Result<AppendSummary> {
    let own_name = log.name.replace(|c: char| c == '#' || c.is_control(), "_");
    let own_name = &own_name[own_name.ceil_char_boundary(own_name.len().saturating_sub(180))..];
    let opening = RunHeader {
        sources: log.digests()?,
        ..RunHeader::new(name.unwrap_or(own_name), RunOrigin::Imported, log.format)
    };
    let id = RunId::of_files(&opening.sources, log.part.as_deref());
    bar::while_reading("importing", Some(size_of_files(log)), || appender.keep(log, id, opening, name.is_none()))
}
