use super::Exit;
use super::context::Context;
use super::screen::{DIM, DOUBT, Screen};
use crate::error::Result;
use crate::words::{quoted, some_of};
use crate::workspace::{ListedRun, RunList};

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
            opening.name_absent.map_or_else(|| opening.name.clone(), |why| format!("({})", why.name())),
            run.id.short(),
            opening.format.clone(),
            date,
            run.tags.join(","),
            records,
        ]);
    }
    screen.table(&table);
    draw_retention(screen, &listed.runs);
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

/// The marks have a table of their own, as the other one has no room left for them.
fn draw_retention(screen: &mut Screen, runs: &[ListedRun]) {
    let marked: Vec<_> = runs.iter().filter(|run| !run.retention.marks().is_empty()).collect();
    if marked.is_empty() {
        return;
    }
    let mut table = vec![["name", "state", "due"].map(String::from).to_vec()];
    for run in &marked {
        let due = run.retention.due.as_ref().map_or("-".into(), |due| due.chars().take(10).collect());
        table.push(vec![run.opening.name.clone(), run.retention.marks().join(", "), due]);
    }
    screen.heading("Retention");
    screen.table(&table);
    if marked.iter().any(|run| run.retention.overdue && !run.retention.held) {
        screen.item(DOUBT, "  ! ", "An owner erases what is overdue with: evl erase --expired --yes");
    }
}
