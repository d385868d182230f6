//! The seven sections, as blocks.

use super::{Report, RunReport};
use crate::audit::FieldState;
use crate::evidence::{AuditLabel, IdentityPart};
use crate::publish::document::{Block, Cell};
use crate::publish::page::link;
use crate::words::{clip, count, interval, number};

/// A longer list belongs with the cases.
const LABELLED_ROWS_MAX: usize = 100;

impl Report {
    pub(super) fn blocks(&self) -> Vec<Block> {
        let stated =
            |text: &Option<String>| Block::Paragraph(text.clone().unwrap_or("Not stated by the author.".into()));
        let each_run = |section: &dyn Fn(&RunReport) -> Vec<Block>| {
            let heading = |run: &RunReport| (self.runs.len() > 1).then(|| Block::Heading(run.check.run.clone()));
            self.runs.iter().flat_map(|run| heading(run).into_iter().chain(section(run))).collect::<Vec<_>>()
        };
        let mut decision = vec![stated(&self.decision)];
        decision
            .extend(self.disposition.map(|disposition| {
                Block::Paragraph(format!("The baseline is signed as: {}.", disposition.describe()))
            }));
        let sections = [
            ("Research question", vec![stated(&self.question)]),
            ("Eval identity", each_run(&identity)),
            ("Recorded results", each_run(&|run| self.results(run))),
            ("Failure audit", each_run(&|run| self.audit(run))),
            ("Known limitations", vec![Block::List(self.limitations())]),
            ("Claim boundary", vec![Block::List(self.claim_boundary.map(Into::into).into())]),
            ("Next decision", decision),
        ];
        sections.into_iter().flat_map(|(name, blocks)| [Block::Section(name)].into_iter().chain(blocks)).collect()
    }

    fn results(&self, run: &RunReport) -> Vec<Block> {
        let check = &run.check;
        let linked = |text: String, task: &str, tag: &str, has_cases: bool| Cell {
            text,
            link: has_cases.then(|| link(&self.group(&check.run, task), tag)),
        };
        let score_row = |score: &crate::audit::Score| {
            let to_cases = |text| linked(text, &score.task, "scored", !score.is_suite && score.cases.scored > 0);
            let follows = score.agrees.map_or(
                if score.recomputed.is_some() { "computed from them" } else { "not checked" },
                |agrees| {
                    if agrees { "yes" } else { "NO" }
                },
            );
            vec![
                score.task.as_str().into(),
                score.metric.as_str().into(),
                to_cases(number(score.score)),
                interval(score.interval, number).into(),
                follows.into(),
            ]
        };
        let mut seen = std::collections::BTreeSet::new();
        let coverage_row = |score: &crate::audit::Score| {
            let cases = score.cases;
            let counts = [
                (cases.scored, "scored"),
                (cases.errored, "errored"),
                (cases.truncated, "truncated"),
                (cases.unparsed, "unparsed"),
                (cases.cached, "cached"),
                (cases.erased, "erased"),
            ];
            let start =
                [score.task.as_str().into(), cases.planned.map_or("?".into(), |planned| planned.to_string()).into()];
            start
                .into_iter()
                .chain(counts.map(|(count, tag)| linked(count.to_string(), &score.task, tag, count > 0)))
                .chain([cases.missing.to_string().into()])
                .collect()
        };
        let mut blocks = vec![
            Block::Table(
                vec!["Task", "Metric", "Score", "95% interval", "Follows from the rows"],
                check.scores.iter().map(score_row).collect(),
            ),
            Block::Table(
                vec!["Task", "Planned", "Scored", "Errored", "Truncated", "Unparsed", "Cached", "Erased", "Missing"],
                check
                    .scores
                    .iter()
                    .filter(|score| !score.is_suite && seen.insert(&score.task))
                    .map(coverage_row)
                    .collect(),
            ),
        ];
        let segment_row = |part: &crate::audit::Segment| {
            [
                part.task.clone(),
                format!("{}={}", part.segment, part.value),
                part.cases.to_string(),
                number(part.score),
                interval(part.interval, number),
            ]
            .map(Into::into)
            .into()
        };
        blocks.extend((!check.segments.is_empty()).then(|| {
            Block::Table(
                vec!["Task", "Segment", "Cases", "Score", "95% interval"],
                check.segments.iter().map(segment_row).collect(),
            )
        }));
        let spent = &run.spent;
        let known = [
            spent.median_latency_ms.map(|latency| format!("a median latency of {latency:.0} ms")),
            spent.input_tokens.map(|tokens| format!("{tokens} tokens in")),
            spent.output_tokens.map(|tokens| format!("{tokens} tokens out")),
            spent.cost.map(|cost| format!("a cost of ${cost:.4}")),
        ];
        blocks.push(Block::Paragraph(match known.into_iter().flatten().collect::<Vec<_>>().join(", ") {
            known if known.is_empty() => "Latency, tokens and cost are not known.".into(),
            known => format!("Over {}, where known: {known}.", count(spent.trials, "trial")),
        }));
        blocks.push(Block::Paragraph(format!("The intervals are for cases like these. The sample below is drawn by the seed {}; evl report --seed draws another.", self.seed)));
        for sample in &run.samples {
            let texts = [("Input", &sample.input), ("Target", &sample.target), ("Output", &sample.output)];
            let texts: Vec<_> = texts.into_iter().filter_map(|(label, text)| Some((label, text.clone()?))).collect();
            let absent = if texts.is_empty() { "; its text is not available" } else { "" };
            let title =
                format!("Sample {}/{}: recorded score {}{absent}", sample.task, sample.case, number(sample.score));
            blocks.push(Block::Quotes(title, texts));
        }
        blocks
    }

    fn audit(&self, run: &RunReport) -> Vec<Block> {
        let labels = &run.check.labels;
        let row = |name: &str, cases: u64| {
            vec![
                name.into(),
                Cell {
                    text: cases.to_string(),
                    link: (cases > 0).then(|| link(self.among_several(&run.check.run).unwrap_or_default(), name)),
                },
            ]
        };
        let rows = AuditLabel::ALL
            .iter()
            .map(|label| row(label.name(), labels.counts.get(label).copied().unwrap_or(0)))
            .chain([row("unlabelled", labels.unlabelled_failures)]);
        let mut blocks = vec![
            Block::Paragraph(format!(
                "The grader recorded {}. A label says why one happened, and leaves its score as it is.",
                count(labels.failures, "failure")
            )),
            Block::Table(vec!["Audit label", "Cases"], rows.collect()),
        ];
        let case_row = |case: &super::Labelled| {
            let note = clip(case.note.as_deref().unwrap_or_default(), 300);
            [
                format!("{}/{}", case.task, case.case),
                number(case.recorded_score),
                case.label.into(),
                case.by.clone().unwrap_or_default(),
                note,
            ]
            .map(Into::into)
            .into()
        };
        blocks.extend((!run.labelled.is_empty()).then(|| {
            Block::Table(
                vec!["Case", "Recorded score", "Audit label", "By", "Note"],
                run.labelled.iter().take(LABELLED_ROWS_MAX).map(case_row).collect(),
            )
        }));
        blocks.extend(
            (run.labelled.len() > LABELLED_ROWS_MAX).then(|| {
                Block::Paragraph(format!("Those are the first {LABELLED_ROWS_MAX} of {}.", run.labelled.len()))
            }),
        );
        blocks.extend(
            (!labels.disputed.is_empty()).then(|| {
                Block::Paragraph(format!("Labellers disagree on {}.", crate::words::some_of(&labels.disputed)))
            }),
        );
        blocks
    }

    fn limitations(&self) -> Vec<String> {
        let mut items = self.caveats.clone();
        for check in self.runs.iter().map(|run| &run.check) {
            let findings =
                check.findings.iter().map(|finding| format!("{} failure: {}", finding.class.name(), finding.message));
            let suspicions = check.suspicions.iter().map(|finding| format!("possibly, {}", finding.message));
            let lacking = [
                (FieldState::Changeable, "these can change under the same name"),
                (FieldState::NotObservable, "these could not be observed"),
                (FieldState::Missing, "these were not recorded"),
            ]
            .into_iter()
            .filter_map(|(state, what)| {
                let names: Vec<_> = check
                    .fields
                    .iter()
                    .filter(|field| field.state == state)
                    .map(|field| field.field.as_str())
                    .collect();
                (!names.is_empty()).then(|| format!("{what}: {}", names.join(", ")))
            });
            items.extend(
                findings
                    .chain(suspicions)
                    .chain(check.notes.iter().cloned())
                    .chain(lacking)
                    .map(|item| format!("In {}, {item}.", check.run)),
            );
        }
        items.extend(
            self.other_attempts.map(|attempts| {
                format!("The ledger holds {} with the same identity.", count(attempts, "other attempt"))
            }),
        );
        items.push("A signature shows who recorded these bytes. It does not show that a model produced them.".into());
        items
    }
}

fn identity(run: &RunReport) -> Vec<Block> {
    let check = &run.check;
    let row = |facet: &IdentityPart| {
        let fields =
            check.fields.iter().filter(|field| field.identity == *facet && field.state <= FieldState::Changeable);
        let shown: Vec<_> = fields
            .filter_map(|field| {
                Some(format!("{} = {}", field.field.split_once('.')?.1, clip(&field.value.as_ref()?.to_string(), 80)))
            })
            .collect();
        [facet.name().to_owned(), check.identity.parts[facet].short(), shown.join("; ")].map(Into::into).into()
    };
    let provenance = run.provenance.as_deref().unwrap_or("Read straight from its files, so nobody has signed it.");
    vec![
        Block::Paragraph(format!(
            "Evaluation identity {}, in the format {}. {provenance}",
            check.identity.evaluation.short(),
            check.format
        )),
        Block::Table(
            vec!["Identity", "Digest", "Settings common to all tasks"],
            IdentityPart::ALL.iter().map(row).collect(),
        ),
    ]
}
