use crate::audit::Code::{self, *};
use crate::audit::sketch::Sketch;
use crate::audit::{DiagnoseOptions, Diagnosis, Verdict, WhichRun, diagnose};
use crate::evidence::{Layer, Setting};
use serde_json::json;

fn base() -> Sketch {
    let settings = json!({"id": 1});
    let layers = ["messages", "template", "decoding", "runtime"];
    layers.into_iter().fold(Sketch::of("1100"), |sketch, layer| sketch.set(layer, settings.clone()))
}

fn of(a: &Sketch, b: &Sketch) -> Diagnosis {
    diagnose(&a.load(), &b.load(), &DiagnoseOptions::default())
}

fn codes(diagnosis: &Diagnosis) -> Vec<Code> {
    diagnosis.findings.iter().chain(&diagnosis.suspicions).map(|finding| finding.code).collect()
}

#[test]
fn rules_of_two_runs() {
    let other_answer = || base().response(3, json!({"output": "6"}));
    let other_model = || base().set("model", json!({"id": "n"}));
    let cached = || base().set("circumstances", json!({"response_cache": "c"}));
    let custom = |score| base().aggregation("custom").headline(score);
    let suite =
        |score| base().set("suites", json!({"s": {"members": ["t"], "aggregation": "none"}})).reports("s", score);
    let host = |sketch: Sketch, name| sketch.set("circumstances", json!({"host": name}));
    let tokens = |sketch: Sketch, count| sketch.responses(json!({"prompt": "p", "usage": {"input_tokens": count}}));
    let hidden = |sketch: Sketch| sketch.set("model", json!({"id": "m", "weights": "not-observable"}));
    let indirect = |value| {
        let settings = base().set("decoding", json!({"id": value})).set("runtime", json!({"id": value}));
        settings.set("follows", json!({"runtime.id": ["*"]}))
    };
    let table: [(_, _, _, &[Code]); 16] = [
        (base(), base(), Verdict::Reproduced, &[]),
        (base().headline(0.5), base().headline(50.0), Verdict::Reproduced, &[]),
        (custom(0.9), custom(0.9), Verdict::Reproduced, &[]),
        (custom(0.9), custom(0.1), Verdict::Inconclusive, &[HeadlinesDiffer]),
        (suite(0.9), suite(0.1), Verdict::Inconclusive, &[HeadlinesDiffer]),
        (base(), base().grade(3, json!({"weight": 0})), Verdict::Inconclusive, &[HeadlinesDiffer]),
        (cached(), cached(), Verdict::Inconclusive, &[SharedCache]),
        (base(), base().grade(3, json!({"score": 1})), Verdict::Inconclusive, &[GradeContradicts, ResultsVaried]),
        (base(), other_answer(), Verdict::Varied, &[ResultsVaried]),
        (base(), other_model(), Verdict::Changed, &[LayerChanged]),
        (
            base(),
            other_model().own_grader().set("runtime", json!({"id": 2})),
            Verdict::Confounded,
            &[LayerChanged, LayerChanged, Confounded],
        ),
        (host(base(), "a"), host(other_answer(), "b"), Verdict::Varied, &[ResultsVaried, CircumstancesDiffer]),
        (tokens(base(), 5), tokens(other_answer(), 9), Verdict::Varied, &[ResultsVaried, TemplateSuspected]),
        (hidden(base()), hidden(other_answer()), Verdict::Varied, &[ResultsVaried, UnseenChange]),
        (indirect(1), indirect(2), Verdict::Changed, &[LayerChanged, IndirectChange]),
        (
            base().own_grader(),
            other_answer().set("evaluator", json!({"version": 2})),
            Verdict::Changed,
            &[LayerChanged, OutputsUnexplained],
        ),
    ];
    for (row, (a, b, verdict, expected)) in table.into_iter().enumerate() {
        let diagnosis = of(&a, &b);
        assert_eq!((diagnosis.verdict, &codes(&diagnosis)[..]), (verdict, expected), "row {row}");
    }
}

#[test]
fn a_fault_that_both_runs_show_is_told_once() {
    let cached = |row| base().response(row, json!({"cached": true}));
    let sides = |b: Sketch| Vec::from_iter(of(&cached(0), &b).findings.iter().map(|finding| finding.side));
    assert_eq!(sides(cached(1)), [Some(WhichRun::Both)]);
    assert_eq!(sides(cached(1).response(2, json!({"cached": true}))), [Some(WhichRun::A), Some(WhichRun::B)]);
}

#[test]
fn a_claim_is_refused_with_its_layer() {
    let options = DiagnoseOptions { claim: Some(Layer::Decoding), ..DiagnoseOptions::default() };
    let finding = diagnose(&base().load(), &base().load(), &options).findings.remove(0);
    assert_eq!((finding.code, finding.layer), (ClaimUnsupported, Some(Layer::Decoding)));
}

#[test]
fn text_that_was_not_kept_is_fetched_and_never_stored() {
    let asked = |prompt: &str| base().response(3, json!({"prompt": prompt, "output": prompt}));
    let diagnosis = of(&asked("secret one"), &asked("secret two"));
    let change = &diagnosis.layers.iter().find(|report| report.layer == Layer::Messages).unwrap().changes[0];
    assert_eq!((&change.a, &change.b), (&Setting::from("secret one"), &Setting::from("secret two")));
    assert_eq!(diagnosis.examples[0].b.output.as_deref(), Some("secret two"));
    assert!(!serde_json::to_string(&diagnosis.without_text(["a", "b"])).unwrap().contains("secret"));
}
