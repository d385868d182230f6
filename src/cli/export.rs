use super::Exit;
use super::context::Context;
use super::screen::{self, ignore_closed_pipe};
use crate::error::{Error, Fault, Result};
use crate::evidence::{Detail, Event, Item, Run, Source, json};
use crate::import::{guarded, sheet_key};
use crate::words::count;
use std::io::Write;
use std::path::PathBuf;

/// Print a run as events, or as a table
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// A row for each trial, with `label` and `note` columns to fill in
    #[arg(long)]
    csv: bool,
    /// Write the run into this folder, in the Every Eval Ever schema
    #[arg(long, value_name = "FOLDER", conflicts_with = "csv")]
    eee: Option<PathBuf>,
    /// With --eee: who ran the evaluation
    #[arg(long, value_name = "NAME", requires = "eee")]
    organization: Option<String>,
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Written {
    pub files: Vec<PathBuf>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let resolved = context.session().resolve(&self.run)?;
        if let Some(folder) = &self.eee {
            let (run, organization) = (
                resolved.load(crate::evidence::KeepText::Everything)?,
                self.organization.as_deref().unwrap_or("unknown"),
            );
            let files =
                crate::publish::write_every_eval_ever(&run, &crate::audit::check(&run), organization, folder)?.into();
            return context.print(&Written { files }, |screen, written| {
                written.files.iter().for_each(|path| screen.verbatim(path.display().to_string()))
            });
        }
        if self.csv && context.json {
            return Err(Error::input("--csv and --json ask for different output"));
        }
        if self.csv {
            return ignore_closed_pipe(
                sheet(&resolved.load(crate::evidence::KeepText::Everything)?).or_else(unwrap_io),
            )
            .map(|()| None);
        }
        let (mut all, mut absent, mut is_closed) = (Vec::<serde_json::Value>::new(), 0, false);
        let source = resolved.source();
        let outcome = source.stream(Detail::WithCalls, &mut |items| {
            absent += items.iter().filter(|item| matches!(item.event, Event::Absent(_))).count();
            let lines = items.iter().filter_map(|item| line(item, source).transpose()).collect::<Result<Vec<_>>>()?;
            if context.json {
                return lines.iter().try_for_each(|line| json::value(line).map(|event| all.push(event)));
            }
            let written = std::io::stdout().lock().write_all(&lines.concat());
            is_closed = written.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
            written.map_err(Error::environment)
        });
        if !is_closed {
            outcome?;
        }
        if context.json {
            screen::print_json(&all)?;
        }
        if absent > 0 {
            screen::tell(format!("{} could not be exported: locked, withheld or erased", count(absent, "record")));
        }
        Ok((absent > 0).then_some(Fault::Unestablished))
    }
}

fn unwrap_io(error: csv::Error) -> std::io::Result<()> {
    Err(if let csv::ErrorKind::Io(error) = error.into_kind() { error } else { std::io::ErrorKind::Other.into() })
}

/// The event as it was received, under the run's present name. None for what is no event.
fn line(item: &Item, source: &dyn Source) -> Result<Option<Vec<u8>>> {
    if matches!(item.event, Event::Raw(_) | Event::Profile(_) | Event::Absent(_)) {
        return Ok(None);
    }
    let (line, name) = (item.line.clone().unwrap_or_else(|| item.event.to_line()), source.name());
    let mut named = match Event::run_of(&line)? {
        Some(own) if own == name => line,
        Some(_) => {
            let mut event = json::value(&line)?;
            event["run"] = name.into();
            json::to_vec(&event)
        }
        None => [b"{\"run\":", &json::to_vec(&name)[..], b",", line.get(1..).unwrap_or_default()].concat(),
    };
    named.push(b'\n');
    Ok(Some(named))
}

fn sheet(run: &Run) -> csv::Result<()> {
    let mut sheet = csv::Writer::from_writer(std::io::stdout().lock());
    sheet.write_record([
        "task",
        "case",
        "trial",
        "metric",
        "score",
        "status",
        "finish",
        "input",
        "target",
        "output",
        "extracted",
        "reason",
        "label",
        "note",
        "key",
    ])?;
    for (task, cases) in &run.tasks {
        let metric = run.metrics(task).into_iter().next().unwrap_or_default().name;
        for (case, (at, trial)) in
            cases.iter().flat_map(|case| case.trials.iter().enumerate().map(move |trial| (case, trial)))
        {
            let grade = trial.grade(&metric);
            let said = case.trial_text(trial);
            let words = said.and_then(|said| said.grade(&metric));
            // A case has one label, so it stands on one row.
            let label = case.labels.last().filter(|_| at == 0);
            let status = case
                .absence
                .map_or_else(|| json::text(&serde_json::json!(trial.status)).into_owned(), |why| why.name().into());
            let cells = [
                Some(task.as_str()),
                Some(&case.id),
                Some(&trial.number.to_string()),
                Some(&metric),
                grade.and_then(|grade| grade.score).map(|score| score.to_string()).as_deref(),
                Some(&status),
                trial.finish.as_deref(),
                case.asked().map(|asked| asked.shown()),
                case.asked().and_then(|asked| asked.target.as_deref()),
                said.and_then(|said| said.output.as_deref()),
                words.and_then(|grade| grade.extracted.as_deref()),
                words.and_then(|grade| grade.reason.as_deref()).or(said.and_then(|said| said.error.as_deref())),
                label.map(|label| label.label.name()),
                label.and_then(|label| label.note.as_deref()),
                Some(&sheet_key(task, &case.id)),
            ]
            .map(|cell| cell_text(cell.unwrap_or_default()));
            sheet.write_record(cells)?;
        }
    }
    Ok(sheet.flush()?)
}

/// A sheet is also printed to terminals, so escapes are spelled out. Spreadsheets refuse a longer cell.
fn cell_text(text: &str) -> String {
    const CELL_BYTES_MAX: usize = 32_000;
    let kept = &text[..text.floor_char_boundary(CELL_BYTES_MAX)];
    let lines: Vec<_> =
        kept.split('\n').map(|line| line.split('\t').map(screen::plain).collect::<Vec<_>>().join("\t")).collect();
    guarded(&(lines.join("\n") + if kept.len() < text.len() { "…" } else { "" })).into_owned()
}
