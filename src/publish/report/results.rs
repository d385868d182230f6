//! The section of recorded results: scores, their denominators, how their grades stand, and a sample of cases.

use super::{Report, RunReport, SampledCase};
use crate::audit::{Coverage, Score};
use crate::evidence::{GradeCounts, GraderOrigin};
use crate::publish::document::{Block, Cell, cells};
use crate::publish::page::link;
use crate::words::{count, interval, number, some_of};
use std::collections::BTreeSet;

impl Report {
    pub(super) fn results(&self, run: &RunReport) -> Vec<Block> {
        let mut blocks = vec![self.scores_table(run), self.cases_table(run)];
        if run.check.grades.total() > 0 {
            blocks.push(grades_table(run));
            blocks.push(Block::Paragraph(
                "A grade is reproduced if a built-in grader gives the same score for the recorded response, and \
                contradicted if it gives another. It is edited if someone replaced the grader's score, and unchecked \
                if the grader is not built in or the response is not at hand."
                    .into(),
            ));
        }
        if !run.check.segments.is_empty() {
            blocks.push(segments_table(run));
        }
        if !run.segments_left_out.is_empty() {
            let tasks = some_of(&run.segments_left_out);
            blocks.push(Block::Paragraph(format!(
                "Scores by segment are not known for {tasks}, as the segments of some cases cannot be read."
            )));
        }
        blocks.push(Block::Paragraph(run.spent.describe(run.check.cases.unlogged)));
        blocks.push(Block::Paragraph(format!(
            "The intervals are for cases like these. The sample below is drawn by the seed {}; \
            evl report --seed draws another.",
            self.seed
        )));
        blocks.extend(run.samples.iter().map(sample));
        blocks
    }

    fn scores_table(&self, run: &RunReport) -> Block {
        let mut rows = Vec::new();
        for score in &run.check.scores {
            let mut figure = Cell::from(number(score.score));
            if !score.is_suite && score.cases.scored > 0 {
                figure.link = Some(link(&self.group(&run.check.run, &score.task), "scored"));
            }
            rows.push(vec![
                score.task.as_str().into(),
                score.metric.as_str().into(),
                figure,
                interval(score.interval, number).into(),
                follows(score).into(),
            ]);
        }
        Block::Table(vec!["Task", "Metric", "Score", "95% interval", "Follows from the rows"], rows)
    }

    /// A row for each task, by its main metric.
    fn cases_table(&self, run: &RunReport) -> Block {
        let mut seen = BTreeSet::new();
        let mut rows = Vec::new();
        for Score { task, cases, is_suite, .. } in &run.check.scores {
            if *is_suite || !seen.insert(task) {
                continue;
            }
            let group = self.group(&run.check.run, task);
            rows.push(vec![
                task.as_str().into(),
                cases.planned.map_or("?".into(), |planned| planned.to_string()).into(),
                rows_counted(cases.scored, cases).linked_if(cases.scored > 0, &group, "scored"),
                rows_counted(cases.errored, cases).linked_if(cases.errored > 0, &group, "errored"),
                rows_counted(cases.truncated, cases).linked_if(cases.truncated > 0, &group, "truncated"),
                rows_counted(cases.unparsed, cases).linked_if(cases.unparsed > 0, &group, "unparsed"),
                rows_counted(cases.cached, cases).linked_if(cases.cached > 0, &group, "cached"),
                Cell::from(cases.erased.to_string()).linked_if(cases.erased > 0, &group, "erased"),
                cases.missing.to_string().into(),
            ]);
        }
        let header = ["Task", "Planned", "Scored", "Errored", "Truncated", "Unparsed", "Cached", "Erased", "Missing"];
        Block::Table(header.into(), rows)
    }
}

/// Whether some of the cases have no row that can be read, so that a count over the rows is not the run's.
pub(super) fn lacks_rows(cases: &Coverage) -> bool {
    cases.unreadable > 0 || cases.unlogged > 0
}

/// A count over the rows of `cases`, which is only a floor where some of them are lacking.
fn rows_counted(found: u64, cases: &Coverage) -> Cell {
    if !lacks_rows(cases) {
        found.to_string().into()
    } else if found == 0 {
        "not known".into()
    } else {
        format!("at least {found}").into()
    }
}

/// "yes" takes two checks: that the score follows from the grades, and each grade from its response.
fn follows(score: &Score) -> String {
    let grades = score.grades;
    if score.agrees == Some(false) {
        return "NO".into();
    }
    if grades.contradicted > 0 {
        // A grader that was worked out from a harness's settings may itself be the one that is wrong.
        let verdict = if score.grader == Some(GraderOrigin::Declared) { "NO" } else { "disputed" };
        return format!("{verdict}: {} contradicted", count(grades.contradicted, "grade"));
    }
    if score.recomputed.is_none() || score.unchecked.is_some() {
        return "not checked".into();
    }
    if score.is_suite {
        return "from its tasks' scores".into();
    }
    if grades.total() == 0 || grades.reproduced < grades.total() {
        return format!("from its grades; {} of {} reproduced", grades.reproduced, grades.total());
    }
    if score.agrees == Some(true) { "yes".into() } else { "computed from them".into() }
}

fn grades_table(run: &RunReport) -> Block {
    let mut rows = Vec::new();
    for score in &run.check.scores {
        if score.is_suite || score.grades.total() == 0 {
            continue;
        }
        let GradeCounts { reproduced, edited, contradicted, unchecked } = score.grades;
        let mut own = cells([&score.task, &score.metric]);
        own.extend(cells([reproduced, edited, contradicted, unchecked]));
        rows.push(own);
    }
    Block::Table(vec!["Task", "Metric", "Grades reproduced", "Edited", "Contradicted", "Unchecked"], rows)
}

fn segments_table(run: &RunReport) -> Block {
    let mut rows = Vec::new();
    for part in &run.check.segments {
        rows.push(cells([
            part.task.clone(),
            format!("{}={}", part.segment, part.value),
            part.cases.to_string(),
            number(part.score),
            interval(part.interval, number),
        ]));
    }
    Block::Table(vec!["Task", "Segment", "Cases", "Score", "95% interval"], rows)
}

fn sample(sample: &SampledCase) -> Block {
    let mut texts = Vec::new();
    for (label, text) in [("Input", &sample.input), ("Target", &sample.target), ("Output", &sample.output)] {
        if let Some(text) = text {
            texts.push((label, text.clone()));
        }
    }
    let mut title = format!("Sample {}/{}: recorded score {}", sample.task, sample.case, number(sample.score));
    if texts.is_empty() {
        title += "; its text is not available";
    }
    Block::Quotes(title, texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_score_that_was_checked_down_to_its_responses_follows() {
        let agreed = Score { agrees: Some(true), recomputed: Some(0.5), ..Score::default() };
        let declared = Score { grader: Some(GraderOrigin::Declared), ..agreed.clone() };
        let all = GradeCounts { reproduced: 4, ..GradeCounts::default() };
        for (score, grades, said) in [
            (agreed.clone(), all, "yes"),
            (Score { agrees: None, ..agreed.clone() }, all, "computed from them"),
            (Score { agrees: Some(false), ..agreed.clone() }, all, "NO"),
            (declared, GradeCounts { contradicted: 1, ..all }, "NO: 1 grade contradicted"),
            (agreed.clone(), GradeCounts { contradicted: 1, ..all }, "disputed: 1 grade contradicted"),
            (agreed.clone(), GradeCounts { unchecked: 1, ..all }, "from its grades; 4 of 5 reproduced"),
            (agreed.clone(), GradeCounts { edited: 2, ..all }, "from its grades; 4 of 6 reproduced"),
            (Score { is_suite: true, ..agreed.clone() }, GradeCounts::default(), "from its tasks' scores"),
            (Score { unchecked: Some("rows are erased".into()), ..agreed }, all, "not checked"),
            (Score::default(), all, "not checked"),
        ] {
            assert_eq!(follows(&Score { grades, ..score }), said);
        }
    }
}
