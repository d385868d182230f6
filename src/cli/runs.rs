use super::Exit;
use super::context::Context;
use super::screen::{DIM, Screen};
use crate::error::Result;
use crate::words::{quoted, some_of};
use crate::workspace::RunList;

/// List the ledger's runs and baselines
#[derive(clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        context.print(&context.workspace.runs()?, draw)
    }
}

fn draw(screen: &mut Screen, listed: &RunList) {
    if listed.runs.is_empty() {
        screen.line("The ledger has no run yet. Add one with: evl import PATH");
        return;
    }
    let mut table = vec![["name", "id", "format", "date", "tags", "records"].map(String::from).to_vec()];
    for run in &listed.runs {
        let date = run.time.chars().take(10).collect();
        let records = run.records.map_or("unfinished".into(), |count| count.to_string());
        let opening = &run.opening;
        table.push(vec![
            opening.name.clone(),
            run.id.short(),
            opening.format.clone(),
            date,
            run.tags.join(","),
            records,
        ]);
    }
    screen.table(&table);
    for run in &listed.runs {
        if let Some(closer) = &run.closed_by
            && *closer != run.author
        {
            let name = &run.opening.name;
            let signed = format!("{name} was opened by {} and closed by {closer}", run.author);
            screen.item(DIM, "  ", format!("{signed}; `evl show {}` names all of its authors.", quoted(name)));
        }
    }
    if !listed.baselines.is_empty() {
        screen.heading("Baselines");
    }
    for baseline in &listed.baselines {
        let runs = some_of(baseline.runs.iter().map(|run| &run.name));
        let mut line = format!("{runs}: {}", baseline.disposition.describe());
        if let Some(earlier) = &baseline.supersedes {
            line += &format!("; supersedes {earlier}");
        }
        screen.field(&baseline.name, line);
    }
}
