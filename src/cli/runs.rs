use super::Exit;
use super::context::Context;
use super::screen::{self, Screen};
use crate::error::Result;
use crate::evidence::{Baseline, RunHeader};
use crate::ledger::Key;
use crate::proof::{Kind, RunId, control};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;

/// List the ledger's runs and baselines
#[derive(clap::Args)]
pub struct Arguments {}

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    runs: Vec<Row>,
    baselines: Vec<Baseline>,
}

#[derive(Serialize, JsonSchema)]
struct Row {
    id: RunId,
    #[serde(flatten)]
    opening: RunHeader,
    author: String,
    time: String,
    tags: Vec<String>,
    closed: bool,
    /// Known once the run is closed.
    records: Option<u64>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let ledger = context.session().ledger()?;
        let closes = ledger.records(Key::Kind(Kind::CLOSE), &|_| true)?;
        let sizes = closes
            .iter()
            .map(|record| Ok((record.entry.run, record.control::<control::Close>()?.count)))
            .collect::<Result<HashMap<_, _>>>()?;
        let row = |run: crate::ledger::StoredRun| {
            let records = sizes.get(&Some(run.id)).copied();
            let (author, tags) = (
                ledger.authority().member(run.entry.author)?.name.clone(),
                run.entry.tags.split_whitespace().map(Into::into).collect(),
            );
            Ok(Row {
                id: run.id,
                opening: run.opening,
                author,
                time: screen::time(run.entry.time),
                tags,
                closed: records.is_some(),
                records,
            })
        };
        let runs = ledger.runs()?.into_iter().map(row).collect::<Result<_>>()?;
        context.print(
            &Listed { runs, baselines: ledger.baselines()?.into_iter().map(|stored| stored.baseline).collect() },
            draw,
        )
    }
}

fn draw(screen: &mut Screen, listed: &Listed) {
    if listed.runs.is_empty() {
        return screen.line("The ledger has no run yet. Add one with: evl import PATH");
    }
    let mut table = vec![["name", "id", "format", "date", "tags", "records"].map(String::from).to_vec()];
    for run in &listed.runs {
        let (date, records) =
            (run.time.chars().take(10).collect(), run.records.map_or("unfinished".into(), |count| count.to_string()));
        table.push(vec![
            run.opening.name.clone(),
            run.id.short(),
            run.opening.format.clone(),
            date,
            run.tags.join(","),
            records,
        ]);
    }
    screen.table(&table);
    if !listed.baselines.is_empty() {
        screen.heading("Baselines");
    }
    for baseline in &listed.baselines {
        let runs = crate::words::some_of(baseline.runs.iter().map(|run| &run.name));
        let supersedes =
            baseline.supersedes.as_ref().map(|earlier| format!("; supersedes {earlier}")).unwrap_or_default();
        screen.field(&baseline.name, format!("{runs}: {}{supersedes}", baseline.disposition.describe()));
    }
}
