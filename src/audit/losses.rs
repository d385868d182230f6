//! The property that losing records of a run never makes a verdict on it better.

use super::sketch::{Lost, Sketch, gate};
use super::{DiagnoseOptions, Outcome, Verdict, check, diagnose, vet_baseline};
use crate::evidence::{Absence, Disposition, Run};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

const CASES: usize = 4;

/// Something done to one row, or to the run.
#[derive(Debug, Clone, Copy, strum::VariantArray)]
enum Flaw {
    WrongAnswer,
    FalseHeadline,
    RaisedGrade,
    Edit,
    Weight,
    Error,
    ErrorAsZero,
    Invalid,
    Cached,
    Truncated,
    Duplicate,
    OtherWordingSent,
    OtherPrompt,
    SharedCache,
}

/// What becomes of the records of one case.
#[derive(Debug, Clone, Copy, PartialEq, strum::VariantArray)]
enum Loss {
    Nothing,
    Text,
    Grades,
    Whole,
    LastTrial,
}

#[derive(Debug, Clone, Copy, strum::VariantArray)]
enum Grader {
    Declared,
    Inferred,
    Own,
}

#[derive(Debug, Clone)]
struct Design {
    tasks: &'static [&'static str],
    trials: u32,
    grader: Grader,
    aggregation: &'static str,
    /// The scale of its headline, if it has one.
    headline: Option<f64>,
    flaws: Vec<(Flaw, usize)>,
}

fn any_of<T: strum::VariantArray + Clone + std::fmt::Debug>() -> impl Strategy<Value = T> {
    select(T::VARIANTS)
}

prop_compose! {
    fn design()(
        tasks in select(vec![&["t"][..], &["t", "u"]]),
        trials in 1..=2_u32,
        grader in any_of::<Grader>(),
        aggregation in select(vec!["mean", "mean", "median", "custom"]),
        headline in select(vec![None, Some(1.0), Some(1.0), Some(100.0)]),
        flaws in prop::collection::vec((any_of::<Flaw>(), 0..CASES), 0..=2),
    ) -> Design {
        Design { tasks, trials, grader, aggregation, headline, flaws }
    }
}

impl Design {
    /// With every answer right.
    fn flawless(&self) -> Sketch {
        let mut sketch = Sketch::of("").set("circumstances", json!({"trials": self.trials}));
        sketch = sketch.set("messages", json!({"system": "Be brief."})).aggregation(self.aggregation);
        for trial in (1..=self.trials).rev() {
            for task in self.tasks {
                sketch = sketch.planned(task, CASES).trial(task, trial, &"1".repeat(CASES));
            }
        }
        for task in self.tasks {
            if let Some(scale) = self.headline {
                sketch = sketch.reports(task, scale);
            }
        }
        sketch = sketch.set("suites", json!({"all": {"members": self.tasks}})).responses(json!({"prompt": "Say."}));
        match self.grader {
            Grader::Declared => sketch,
            Grader::Inferred => sketch.inferred_grader(),
            Grader::Own => sketch.own_grader(),
        }
    }

    /// The first rows are the last trials of the first task's cases.
    fn flawed(&self) -> Sketch {
        let mut sketch = self.flawless();
        for &(flaw, row) in &self.flaws {
            let wrong = |sketch: Sketch| sketch.response(row, json!({"output": "5"}));
            let failed = |sketch: Sketch| wrong(sketch).grade(row, json!({"score": 0}));
            sketch = match flaw {
                Flaw::WrongAnswer => failed(Sketch { headlines: Vec::new(), ..sketch }),
                Flaw::FalseHeadline => failed(sketch),
                Flaw::RaisedGrade => wrong(sketch),
                Flaw::Edit => wrong(sketch).grade(row, json!({"edited_from": 0})),
                Flaw::Weight => failed(sketch).grade(row, json!({"weight": 0})),
                Flaw::Error => sketch.error(row),
                Flaw::ErrorAsZero => failed(sketch).response(row, json!({"status": "error", "error_class": "x"})),
                Flaw::Invalid => sketch.response(row, json!({"status": "invalid"})),
                Flaw::Cached => sketch.response(row, json!({"cached": true})),
                Flaw::Truncated => sketch.response(row, json!({"finish": "length"})),
                Flaw::Duplicate => sketch.again(row, "6"),
                Flaw::OtherWordingSent => sketch.response(row, json!({"observed": {"messages.system": "Be long."}})),
                Flaw::OtherPrompt => sketch.response(row, json!({"prompt": "Sing."})),
                Flaw::SharedCache => sketch.set("circumstances", json!({"trials": self.trials, "response_cache": "c"})),
            };
        }
        sketch
    }
}

/// Deletes rows from files. One case stays whole, as a log with no rows at all is judged on its headline.
fn delete(mut sketch: Sketch, losses: &[Loss], trials: u32) -> Run {
    for row in &mut sketch.rows {
        let Some((_, loss)) = losses.iter().enumerate().skip(1).find(|(at, _)| row.case() == format!("t{at}")) else {
            continue;
        };
        let is_last = row.response.as_ref().is_some_and(|response| response["trial"] == trials);
        let is_deleted = *loss == Loss::Whole || (*loss == Loss::LastTrial && is_last);
        if is_deleted || *loss == Loss::Text {
            row.response = None;
        }
        if is_deleted || *loss == Loss::Grades {
            row.grade = None;
        }
    }
    sketch.load()
}

fn cases_with(losses: &[Loss], wanted: Loss) -> Vec<String> {
    (0..losses.len()).filter(|&at| losses[at] == wanted).map(|at| format!("t{at}")).collect()
}

/// A question to which a run may get a good answer.
#[derive(Debug, Clone, Copy)]
enum Question {
    Gate(&'static str),
    GateAgainstOther,
    GateOfOther,
    Check,
    Freeze,
    Diagnose,
}

const QUESTIONS: [Question; 9] = [
    Question::Gate("tasks = ['t']\nmin = 0.95"),
    Question::Gate("tasks = ['all']\nmin = 0.3"),
    Question::Gate("tasks = ['t']\nmin = 0.3\nmax_truncated = 0"),
    Question::Gate("tasks = ['t']\nmin = 0.3\nmax_errored = 1\nmax_edited = 1\nallow_weights = true"),
    Question::GateAgainstOther,
    Question::GateOfOther,
    Question::Check,
    Question::Freeze,
    Question::Diagnose,
];

impl Question {
    /// `other` is the run that `run` is compared with.
    fn gets_good_answer(self, run: &Run, other: &Run) -> bool {
        let passes = |run, rules, baseline| gate(run, rules, baseline).is_ok_and(|own| own.decision == Outcome::Pass);
        match self {
            Self::Gate(rules) => passes(run, rules, None),
            Self::GateAgainstOther => passes(run, "max_lost = 0", Some(other)),
            Self::GateOfOther => passes(other, "[baseline]\nmargin = 0.9", Some(run)),
            Self::Check => check(run).outcome == Outcome::Pass,
            Self::Freeze => vet_baseline(run, Disposition::Usable, &[]).is_ok(),
            Self::Diagnose => diagnose(other, run, &DiagnoseOptions::default()).verdict == Verdict::Reproduced,
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 40, ..crate::seeded(200) })]

    #[test]
    fn losing_records_never_improves_a_verdict(
        design in design(),
        losses in prop::collection::vec(prop_oneof![2 => Just(Loss::Nothing), 1 => any_of::<Loss>()], CASES),
        why in select(vec![Absence::Erased, Absence::Locked, Absence::Withheld]),
        (wording, digests) in any::<(bool, bool)>(),
        (summary, tally) in (prop::bool::weighted(0.1), prop::bool::weighted(0.3)),
    ) {
        let sketch = design.flawed();
        let other = design.flawless().set("circumstances", sketch.manifest["circumstances"].clone()).load();
        let whole = sketch.load();
        let refused: Vec<_> =
            QUESTIONS.into_iter().filter(|question| !question.gets_good_answer(&whole, &other)).collect();
        let some = Lost {
            text: cases_with(&losses, Loss::Text),
            grades: cases_with(&losses, Loss::Grades),
            whole: cases_with(&losses, Loss::Whole),
            wording,
            digests,
            summary,
            tally,
        };
        let all_text = Lost { tally, ..Lost::text_of(&sketch) };
        for (how, run) in [
            ("some records", sketch.stored(&some, why)),
            ("all text", sketch.stored(&all_text, why)),
            ("rows of files", delete(sketch.clone(), &losses, design.trials)),
        ] {
            for question in &refused {
                prop_assert!(!question.gets_good_answer(&run, &other), "losing {how} improved {question:?}");
            }
        }
    }
}

#[test]
fn a_flawless_run_gets_every_good_verdict() {
    let design = Design {
        tasks: &["t", "u"],
        trials: 2,
        grader: Grader::Declared,
        aggregation: "mean",
        headline: Some(1.0),
        flaws: Vec::new(),
    };
    let run = design.flawless().responses(json!({"finish": "stop"})).load();
    for question in QUESTIONS {
        assert!(question.gets_good_answer(&run, &run), "{question:?}");
    }
}
