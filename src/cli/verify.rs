use super::Exit;
use super::context::Context;
use super::screen::{self, BAD, BOLD, DOUBT, GOOD, Screen};
use crate::error::{At, Error, Fault, Result};
use crate::evidence::RunOrigin;
use crate::import::{self, read_text};
use crate::ledger::{Key, Ledger, Verification, VerifyStatus};
use crate::proof::merkle::sha256;
use crate::proof::{Checkpoint, Kind, Receipt};
use crate::publish::{Bundle, anchor, is_bundle};
use crate::store::Location;
use crate::verify::Trust;
use crate::words::quoted;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Check the ledger, a bundle, a proof, or that a log is in the ledger
///
/// Exits 0 only if all holds under a key that you hold, have trusted, or give with --trust.
#[derive(clap::Args)]
pub struct Arguments {
    /// [default: the ledger]
    #[arg(value_name = "BUNDLE|PROOF|LOG")]
    target: Option<PathBuf>,
    /// An earlier checkpoint that the ledger must extend
    #[arg(long, value_name = "CHECKPOINT")]
    since: Option<String>,
    /// The root certificate that time-stamps must chain to
    #[arg(long, value_name = "PEM")]
    tsa_root: Option<PathBuf>,
    /// With a proof: the body that `evl prove --body` wrote
    #[arg(long, value_name = "FILE", requires = "target")]
    body: Option<PathBuf>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let trust = context.session().trust()?;
        let since = self.since.as_deref().map(read_checkpoint).transpose()?;
        let ledger = |location: &Location| {
            crate::progress::while_reading("verifying", None, || {
                Ledger::verify_at(location, &context.workspace.home, &trust, since.as_ref())
            })
        };
        let roots = self.tsa_root.as_deref().map(super::bundle::read_roots).transpose()?;
        let report = match &self.target {
            None => ledger(&context.workspace.location)?,
            Some(path) if path.join("segments").is_dir() || path.starts_with("s3:") => ledger(&Location::new(path))?,
            Some(path) if since.is_some() && (is_bundle(path) || starts_with(path, "c2sp.org/")?) => {
                return Err(Error::input(
                    "--since is for a ledger; a bundle or a proof cannot show what came after it",
                ));
            }
            Some(path) if is_bundle(path) => {
                crate::progress::while_reading("verifying", None, || Bundle::verify(path, &trust, true))?.0
            }
            Some(path) if starts_with(path, "c2sp.org/")? => self.proof(context, path, &trust)?,
            Some(path) => log(context, path, ledger(&context.workspace.location)?)?,
        };
        let report = anchor::concluded(report, roots.as_ref());
        context.print(&report, draw)?;
        Ok([None, Some(Fault::Unestablished), Some(Fault::Failed)][report.status as usize])
    }

    fn proof(&self, context: &Context, path: &Path, trust: &Trust) -> Result<Verification> {
        let mut report = Verification::of(path.display());
        let mut check = || {
            let Receipt { entry, checkpoint, .. } = Receipt::parse(&note_text(&read_text(path)?))?;
            (report.origin, report.records) = (Some(checkpoint.origin.clone()), 1);
            // A trusted ledger at hand vouches for the keys that it admitted.
            let ledger = context
                .session()
                .ledger_if_any()
                .ok()
                .flatten()
                .filter(|ledger| ledger.checkpoint().origin == checkpoint.origin);
            let authority = ledger
                .map(|ledger| ledger.authority())
                .filter(|authority| authority.root().is_some_and(|root| trust.accepts(&root.key)));
            let admitted = authority
                .filter(|authority| authority.permit(&entry).is_ok())
                .and_then(|authority| authority.member(entry.author).ok());
            let names: Vec<_> = checkpoint.note.signer_names().collect();
            let keys = trust
                .keys()
                .iter()
                .chain(admitted.map(|member| &member.key))
                .flat_map(|key| names.iter().map(|name| key.named(name)));
            let signer = keys
                .filter_map(|key| checkpoint.note.is_signed_by(&key).map(|signed| signed.then_some(key)).transpose())
                .next()
                .transpose()?;
            let signer = signer.ok_or_else(|| {
                Error::unestablished(format!("the proof is signed as {}, by no key that you trust", names.join(", ")))
                    .hint("pass the author's public key with --trust")
            })?;
            let run = entry.run.map(|run| format!(" of run {}", run.short())).unwrap_or_default();
            report.claims.proved.push(format!(
                "record {}, a {}{run}, is in a commit signed by {}, who dated it {}",
                entry.index,
                entry.kind,
                signer.name(),
                screen::time(entry.time)
            ));
            report.signer = Some(signer.to_string());
            match self.body.as_ref().map(|path| std::fs::read(path).at(path.display())).transpose()? {
                Some(body) if sha256(&body) != entry.commitment => {
                    return Err(Error::failed("the body is not the one that the record commits to"));
                }
                Some(body) => report
                    .claims
                    .proved
                    .push(format!("the record says: {}", crate::workspace::record_content(&entry, &body)?)),
                None => report
                    .claims
                    .not_proved
                    .push("what the record says: that takes its body, from `evl prove --body`".into()),
            }
            report
                .claims
                .not_proved
                .extend(admitted.is_none().then(|| "that the ledger had admitted the signer's key".into()));
            Ok(())
        };
        let outcome = check();
        report.conclude(outcome)
    }
}

fn starts_with(path: &Path, start: &str) -> Result<bool> {
    let mut bytes = Vec::new();
    if !path.is_dir() {
        import::decoded(std::fs::File::open(path).at(path.display())?)
            .take(start.len() as u64)
            .read_to_end(&mut bytes)
            .at(path.display())?;
    }
    Ok(bytes == start.as_bytes())
}

/// A note as it was signed, after a trip through an editor, an email or a shell's `$(…)`.
fn note_text(saved: &str) -> String {
    format!("{}\n", saved.trim().replace("\r\n", "\n"))
}

fn read_checkpoint(given: &str) -> Result<Checkpoint> {
    let text = if given.contains('\n') { given.into() } else { read_text(Path::new(given))? };
    Checkpoint::parse(note_text(&text).as_bytes())
        .map_err(|error| Error::input(error).at("--since").hint("give the file that `evl checkpoint > FILE` wrote"))
}

/// Adds to a ledger's verification whether a harness's files are in it, byte for byte.
fn log(context: &Context, path: &Path, mut report: Verification) -> Result<Verification> {
    let (logs, files) = match import::find(path, &context.workspace.hints) {
        Ok(logs) => {
            let files: std::collections::BTreeSet<_> = logs.iter().flat_map(|log| log.files.clone()).collect();
            (logs, Vec::from_iter(files))
        }
        // A file that was changed until it no longer parses is simply not in the ledger.
        Err(_) if path.is_file() => (Vec::new(), vec![path.into()]),
        Err(error) => return Err(error),
    };
    report.subject = path.display().to_string();
    if report.status == VerifyStatus::Failed {
        return Ok(report);
    }
    let ledger = context.session().ledger()?;
    let (runs, closed) = (ledger.runs()?, ledger.entries(Key::Kind(Kind::CLOSE), &|_| true)?);
    let sources = runs.iter().map(|run| run.sources()).collect::<Result<Vec<_>>>()?;
    for file in files {
        let digest = crate::evidence::Digest::of_file(&file)?;
        let holders = || runs.iter().zip(&sources).filter(|(_, sources)| sources.contains(&digest)).map(|(run, _)| run);
        match holders().find(|run| closed.iter().any(|entry| entry.run == Some(run.id))).ok_or(holders().next()) {
            Ok(run) => {
                let author = &ledger.authority().member(run.entry.author)?.name;
                report.claims.proved.push(format!(
                    "{} is, byte for byte, a source of run {}, recorded by {author}",
                    file.display(),
                    run.opening.name
                ));
            }
            Err(Some(run)) => report.add(
                Error::unestablished(format!(
                    "{} is a source of run {}, which was never closed",
                    file.display(),
                    run.opening.name
                ))
                .hint("import it again"),
            ),
            Err(None) => {
                let events = || logs.iter().filter(|log| log.format == "events" && log.files.contains(&file));
                let is_named = |name: &String| events().any(|log| log.part.as_ref().is_none_or(|part| part == name));
                let appended =
                    runs.iter().rfind(|run| run.opening.how == RunOrigin::Appended && is_named(&run.opening.name));
                report.add(match appended.map(|run| &run.opening.name) {
                    Some(run) => Error::unestablished(format!(
                        "`evl append` keeps events and no digest of their file, so {} cannot be matched byte for byte to an appended run, such as {run}",
                        file.display()
                    ))
                    .hint(format!(
                        "compare their content with: evl diagnose {} {}",
                        quoted(&file.display().to_string()),
                        quoted(run)
                    )),
                    None => Error::failed(format!("{} is not in the ledger: it was changed, or never imported", file.display())),
                });
            }
        }
    }
    Ok(report)
}

pub fn draw(screen: &mut Screen, report: &Verification) {
    let (style, word) = [(GOOD, "VERIFIED  "), (DOUBT, "NOT ESTABLISHED  "), (BAD, "FAILED  ")][report.status as usize];
    screen.item(
        style,
        word,
        format!(
            "{}{}",
            report.subject,
            report.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default()
        ),
    );
    for problem in &report.problems {
        screen.item(style, "  problem  ", &problem.message);
        problem.hint.iter().for_each(|hint| screen.item(BOLD, "  next     ", hint));
    }
    let proved =
        if report.status == VerifyStatus::Verified { "Proved" } else { "Consistent, if the signer is who you think" };
    for (heading, claims) in [(proved, &report.claims.proved), ("Not proved", &report.claims.not_proved)] {
        if !claims.is_empty() {
            screen.heading(heading);
        }
        claims.iter().for_each(|claim| screen.item(screen::PLAIN, "  - ", claim));
    }
}
