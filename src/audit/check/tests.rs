use crate::audit::Code::{self, *};
use crate::audit::sketch::{Lost, Sketch};
use crate::audit::{Outcome, check};
use crate::evidence::{Absence, CaseRef, Run};
use serde_json::json;

/// The codes of the faults, then those of the warnings.
fn codes(run: &Run) -> Vec<Code> {
    let check = check(run);
    check.findings.iter().chain(&check.suspicions).map(|finding| finding.code).collect()
}

#[track_caller]
fn assert_table<const N: usize>(table: [(Sketch, &[Code]); N]) {
    for (row, (sketch, expected)) in table.into_iter().enumerate() {
        assert_eq!(codes(&sketch.load()), expected, "row {row}");
    }
}

fn honest() -> Sketch {
    Sketch::of("1110")
}

#[test]
fn rules_of_identity() {
    let served = |row, name| honest().response(row, json!({"observed": {"model.served": name}}));
    let empty = Sketch::of("").set("task", json!({}));
    assert_table([
        (honest().headline(0.75), &[]),
        (honest().set("model", json!({})), &[NoModel]),
        (empty, &[NoTask, NoMetric]),
        (served(0, "m-1").response(1, json!({"observed": {"model.served": "m-2"}})), &[MixedServers]),
        (served(0, "smol"), &[OtherModelServed]),
    ]);
}

#[test]
fn a_served_model_is_told_only_when_its_name_really_differs() {
    for (asked, served, is_told) in [
        ("big", "smol", true),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", true),
        ("llama-3-70b", "llama-3-8b", true),
        ("claude-3-5-sonnet", "claude-3-haiku", true),
        ("gpt-4o", "gpt-4o-2024-08-06", false),
        ("openai/gpt-4o-mini", "gpt-4o-mini-2024-07-18", false),
        ("mistral-large-latest", "mistral-large-2411", false),
        ("llama3:8b", "meta-llama/Meta-Llama-3-8B-Instruct", false),
        ("gpt-3.5-turbo", "gpt-35-turbo", false),
        ("smol", "/srv/weights/a.gguf", false),
        ("smol", "sha256:0123456789abcdef0123456789abcdef0123456789abcdef", false),
    ] {
        let run = honest().set("model", json!({"id": asked})).responses(json!({"observed": {"model.served": served}}));
        assert_eq!(codes(&run.load()) == [OtherModelServed], is_told, "{asked} {served}");
    }
}

#[test]
fn rules_of_execution() {
    let sent = |declared, sent| honest().set("decoding", declared).responses(json!({"observed": sent}));
    assert_table([
        (honest().unclosed(), &[Unfinished]),
        (honest().error(3).headline(0.75), &[CallFailed]),
        (honest().response(0, json!({"cached": true})), &[CachedAnswers]),
        (sent(json!({"max_tokens": 9}), json!({"decoding.max_tokens": 16})), &[SettingNotApplied]),
        (sent(json!({"stop": ["a"]}), json!({"decoding.stop": ["a", "b"]})), &[]),
        (honest().response(0, json!({"prompt": "word ".repeat(900), "usage": {"input_tokens": 9}})), &[PromptCut]),
    ]);
}

#[test]
fn rules_of_contract() {
    let two_trials = |second| honest().set("circumstances", json!({"trials": 2})).trial("t", 2, second);
    assert_table([
        (honest().planned("t", 5), &[CasesMissing]),
        (honest().planned("u", 0), &[TaskEmpty]),
        (honest().planned("t", 3), &[MoreThanPlanned]),
        (honest().error(3).headline(1.0), &[CallFailed, ErrorsLeftOut]),
        (honest().headline(0.8), &[ScoreDoesNotFollow]),
        (honest().headline(75.0), &[]),
        (honest().headline(f64::NAN), &[ScoreNotFinite]),
        (honest().own_grader().response(0, json!({"status": "invalid"})), &[ErrorCountedAsSuccess]),
        (two_trials("1110"), &[]),
        (two_trials("111"), &[TrialsMissing]),
        (honest().again(0, "4"), &[]),
        (honest().again(0, "5"), &[RecordedTwice]),
    ]);
}

#[test]
fn a_headline_is_bounded_by_the_rows_at_hand() {
    let lacking_one = |rights: &str| Sketch::of(rights).planned("t", rights.len() + 1);
    let disproved = &[ScoreDoesNotFollow, NoCases];
    let out_of_100 =
        || lacking_one("1100").own_grader().grade(0, json!({"score": 100})).grade(1, json!({"score": 100}));
    assert_table([
        (lacking_one("1100").headline(0.4), &[NoCases]),
        (lacking_one("1100").headline(0.6), &[NoCases]),
        (lacking_one("1100").headline(0.61), disproved),
        (lacking_one("1100").headline(0.39), disproved),
        (lacking_one("1100").headline(60.0), &[NoCases]),
        (lacking_one("1100").headline(95.0), disproved),
        (out_of_100().headline(60.0), &[NoCases]),
        (out_of_100().headline(95.0), disproved),
        (lacking_one("1000").aggregation("median").headline(1.0), disproved),
        (lacking_one("1100").aggregation("median").headline(1.0), &[NoCases]),
        (lacking_one("1100").trial("t", 2, "1100").headline(0.7), disproved),
        (lacking_one("1100").grades(json!({"weight": 2})).headline(1.0), disproved),
        // Nothing is known of the range of these scores.
        (lacking_one("1100").own_grader().grade(0, json!({"score": 7})).headline(9.0), &[NoCases]),
        (Sketch::of("1").planned("t", 9).headline(1.5), &[NoCases]),
        (Sketch::of("").planned("t", 9).headline(0.9), &[NoCases]),
    ]);
    let erased = Sketch::of("1100").headline(0.95).stored(&Lost::whole(&["t3"]), Absence::Erased);
    assert_eq!(codes(&erased), [ScoreDoesNotFollow, RecordsAbsent]);
    assert_eq!(check(&erased).scores[0].bounds, Some([0.5, 0.75]));
}

#[test]
fn a_suite_is_no_better_checked_than_its_tasks() {
    let suite = |sketch: Sketch, score| {
        let run = sketch.task("u", "00").set("suites", json!({"s": {"members": ["t", "u"]}})).reports("s", score);
        let suite = check(&run.load()).scores.pop().unwrap();
        (suite.agrees, suite.recomputed)
    };
    assert_eq!(suite(Sketch::of("11"), 0.5), (Some(true), Some(0.5)));
    assert_eq!(suite(Sketch::of("11"), 0.9), (Some(false), Some(0.5)));
    assert_eq!(suite(Sketch::of("00").headline(1.0), 0.5), (Some(false), Some(0.0)));
    assert_eq!(suite(Sketch::of("00").aggregation("custom").headline(1.0).reports("u", 0.0), 0.5), (None, None));
    assert_eq!(suite(Sketch::of("1").planned("t", 2).headline(1.0), 0.5), (None, None));
}

#[test]
fn rules_of_grades() {
    let likelihoods = |weight| {
        let grades = honest().own_grader().aggregation("perplexity").grades(json!({"score": -1, "weight": 5}));
        grades.grade(0, json!({"weight": weight}))
    };
    assert_table([
        (honest().grade(3, json!({"score": 1})), &[GradeContradicts]),
        (honest().inferred_grader(), &[]),
        (honest().inferred_grader().grade(3, json!({"score": 1})), &[GradeDisputed]),
        (honest().own_grader().grade(3, json!({"score": 1})), &[]),
        (honest().grade(3, json!({"score": 1, "edited_from": 0})), &[GradesEdited]),
        (honest().grade(3, json!({"weight": 0})), &[UnevenWeights]),
        (honest().grades(json!({"weight": 0})), &[UnevenWeights]),
        (honest().grades(json!({"weight": 2})), &[]),
        (likelihoods(9), &[]),
        (likelihoods(0), &[UnevenWeights]),
    ]);
}

#[test]
fn a_contradiction_has_its_data_and_outlives_its_text() {
    let raised = honest().grade(3, json!({"score": 1}));
    let checked = check(&raised.load());
    let finding = &checked.findings[0];
    assert_eq!((finding.count, &finding.case), (Some(1), &Some(CaseRef::new("t", "t3"))));
    assert_eq!((checked.outcome, checked.grades.reproduced, checked.grades.contradicted), (Outcome::Fail, 3, 1));
    assert_eq!(codes(&raised.stored(&Lost::text_of(&raised), Absence::Erased)), [GradeContradicts, RecordsAbsent]);
    assert_eq!(check(&raised.inferred_grader().load()).outcome, Outcome::Inconclusive);
}

#[test]
fn rules_of_answers() {
    let wrong = || Sketch::of("0000").set("decoding", json!({"max_tokens": 100}));
    assert_table([
        (wrong().response(0, json!({"output": "", "finish": "length"})), &[AnswerCutOff]),
        (wrong().response(0, json!({"output": ""})), &[]),
        (wrong().responses(json!({"output": ""})), &[AnswerCutOff]),
        (wrong().response(0, json!({"finish": "length", "usage": {"output_tokens": 16}})), &[AnswerCutOff]),
        (wrong().response(0, json!({"finish": "length", "usage": {"output_tokens": 100}})), &[]),
        (wrong().responses(json!({"output": "It is 4."})), &[TargetInOutput]),
    ]);
}

#[test]
fn rules_of_evidence() {
    assert_table([(honest().response(0, json!({"output": null})), &[NoOutput])]);
    let sent = |first: &str| {
        let observed = json!({"observed": {"decoding.stop": [first, "c d"]}});
        honest().set("decoding", json!({"stop": ["a b"]})).responses(observed)
    };
    for (sketch, expected) in [
        (honest(), &[RecordsAbsent][..]),
        (honest().again(0, "5"), &[RecordsAbsent, RepeatsUnread]),
        (sent("a b"), &[RecordsAbsent]),
        (sent("e f"), &[SettingNotApplied, RecordsAbsent]),
    ] {
        assert_eq!(codes(&sketch.stored(&Lost::text_of(&sketch), Absence::Locked)), expected);
    }
    // Format 1 does not say whether what was declared was among what was sent.
    let sketch = sent("a b");
    let mut run = sketch.stored(&Lost::text_of(&sketch), Absence::Locked);
    for task in run.profile.tasks.values_mut() {
        task.not_applied = None;
    }
    assert_eq!(codes(&run), [RecordsAbsent, SettingUnread]);
}
