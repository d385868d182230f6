//! The seven sections, as blocks.

use super::results::lacks_rows;
use super::{Report, RunReport};
use crate::audit::{Check, FieldState};
use crate::evidence::{AuditLabel, IdentityPart};
use crate::publish::document::{Block, Cell, cells};
use crate::words::{clip, count, number, some_of};

/// A longer list belongs with the cases.
const LABELLED_ROWS_MAX: usize = 100;

impl Report {
    pub(super) fn blocks(&self) -> Vec<Block> {
        let mut blocks = vec![Block::Section("Research question"), stated(self.question.as_deref())];
        blocks.push(Block::Section("Eval identity"));
        blocks.extend(self.for_each_run(identity));
        blocks.push(Block::Section("Recorded results"));
        blocks.extend(self.for_each_run(|run| self.results(run)));
        blocks.push(Block::Section("Failure audit"));
        blocks.extend(self.for_each_run(|run| self.audit(run)));
        blocks.push(Block::Section("Known limitations"));
        blocks.push(Block::List(self.limitations()));
        blocks.push(Block::Section("Claim boundary"));
        blocks.push(Block::List(self.claim_boundary.map(Into::into).into()));
        blocks.push(Block::Section("Next decision"));
        blocks.push(stated(self.decision.as_deref()));
        if let Some(disposition) = self.disposition {
            blocks.push(Block::Paragraph(format!("The baseline is signed as: {}.", disposition.describe())));
        }
        blocks
    }

    fn for_each_run(&self, section: impl Fn(&RunReport) -> Vec<Block>) -> Vec<Block> {
        let mut blocks = Vec::new();
        for run in &self.runs {
            if let Some(name) = self.among_several(&run.check.run) {
                blocks.push(Block::Heading(name.into()));
            }
            blocks.extend(section(run));
        }
        blocks
    }

    fn audit(&self, run: &RunReport) -> Vec<Block> {
        let labels = &run.check.labels;
        let group = self.among_several(&run.check.run).unwrap_or_default();
        let row =
            |tag: &str, cases: u64| vec![tag.into(), Cell::from(cases.to_string()).linked_if(cases > 0, group, tag)];
        let mut rows = Vec::new();
        for label in AuditLabel::ALL {
            rows.push(row(label.name(), labels.counts.get(&label).copied().unwrap_or(0)));
        }
        rows.push(row("unlabelled", labels.unlabelled_failures));
        let failures = count(labels.failures, "failure");
        let recorded = if lacks_rows(&run.check.cases) {
            format!("The run's failures cannot be counted, as some rows are lacking; those at hand hold {failures}.")
        } else {
            format!("The grader recorded {failures}.")
        };
        let mut blocks = vec![
            Block::Paragraph(format!("{recorded} A label says why one happened, and leaves its score as it is.")),
            Block::Table(vec!["Audit label", "Cases"], rows),
        ];
        if !run.labelled.is_empty() {
            blocks.push(labelled_table(run));
        }
        if run.labelled.len() > LABELLED_ROWS_MAX {
            let all = run.labelled.len();
            blocks.push(Block::Paragraph(format!("Those are the first {LABELLED_ROWS_MAX} of {all}.")));
        }
        if !labels.disputed.is_empty() {
            blocks.push(Block::Paragraph(format!("Labellers disagree on {}.", some_of(&labels.disputed))));
        }
        blocks
    }

    fn limitations(&self) -> Vec<String> {
        let mut items = self.caveats.clone();
        for RunReport { check, .. } in &self.runs {
            for limitation in limitations_of(check) {
                items.push(format!("In {}, {limitation}.", check.run));
            }
        }
        if let Some(attempts) = self.other_attempts {
            items.push(format!("The ledger holds {} with the same identity.", count(attempts, "other attempt")));
        }
        items.push("A signature shows who recorded these bytes. It does not show that a model produced them.".into());
        items
    }
}

fn stated(text: Option<&str>) -> Block {
    Block::Paragraph(text.unwrap_or("Not stated by the author.").into())
}

fn identity(run: &RunReport) -> Vec<Block> {
    let check = &run.check;
    let mut rows = Vec::new();
    for part in IdentityPart::ALL {
        let mut settings = Vec::new();
        for field in &check.fields {
            if field.identity == part
                && matches!(field.state, FieldState::Pinned | FieldState::Changeable)
                && let Some((_, name)) = field.field.split_once('.')
                && let Some(value) = &field.value
            {
                settings.push(format!("{name} = {}", clip(&value.to_string(), 80)));
            }
        }
        let digest = check.identity.as_ref().map_or("withheld".into(), |identity| identity.parts[&part].short());
        rows.push(cells([part.name().to_owned(), digest, settings.join("; ")]));
    }
    let provenance = run.provenance.as_deref().unwrap_or("Read straight from its files, so nobody has signed it.");
    let digest = check.identity.as_ref().map_or("withheld".into(), |identity| identity.evaluation.short());
    vec![
        Block::Paragraph(format!("Evaluation identity {digest}, in the format {}. {provenance}", check.format)),
        Block::Table(vec!["Identity", "Digest", "Settings common to all tasks"], rows),
    ]
}

fn labelled_table(run: &RunReport) -> Block {
    let mut rows = Vec::new();
    for case in run.labelled.iter().take(LABELLED_ROWS_MAX) {
        rows.push(cells([
            format!("{}/{}", case.task, case.case),
            number(case.recorded_score),
            case.label.into(),
            case.by.clone().unwrap_or_default(),
            clip(case.note.as_deref().unwrap_or_default(), 300),
        ]));
    }
    Block::Table(vec!["Case", "Recorded score", "Audit label", "By", "Note"], rows)
}

fn limitations_of(check: &Check) -> Vec<String> {
    let mut items = Vec::new();
    for finding in &check.findings {
        items.push(format!("{} failure: {}", finding.class.name(), finding.message));
    }
    for warning in &check.suspicions {
        items.push(format!("a warning: {}", warning.message));
    }
    items.extend_from_slice(&check.notes);
    for (state, what) in [
        (FieldState::Changeable, "these can change under the same name"),
        (FieldState::NotObservable, "these could not be observed"),
        (FieldState::Missing, "these were not recorded"),
    ] {
        let fields = check.fields.iter().filter(|field| field.state == state);
        let names: Vec<_> = fields.map(|field| field.field.as_str()).collect();
        if !names.is_empty() {
            items.push(format!("{what}: {}", names.join(", ")));
        }
    }
    items
}
