use crate::audit::Outcome::{self, Fail, Inconclusive, Pass};
use crate::audit::sketch::{Lost, Sketch, gate};
use crate::evidence::{Absence, CaseRef, Run};
use serde_json::json;

/// None if the gate asks for other rules.
fn outcome(run: &Run, rules: &str) -> Option<Outcome> {
    gate(run, &format!("tasks = ['t']\n{rules}"), None).ok().map(|decision| decision.decision)
}

#[track_caller]
fn assert_table<const N: usize>(table: [(Sketch, &str, Outcome); N]) {
    for (row, (sketch, rules, expected)) in table.into_iter().enumerate() {
        assert_eq!(outcome(&sketch.load(), rules), Some(expected), "row {row}");
    }
}

#[test]
fn a_limit_must_hold_however_the_absent_rows_went() {
    let lacking_one = |headline| Sketch::of("1110").planned("t", 5).headline(headline);
    let lower_is_better = |sketch: Sketch| sketch.set("metrics", json!([{"name": "exact", "lower_is_better": true}]));
    assert_table([
        (lacking_one(1.0), "min = 0.1", Fail),
        (lacking_one(1.0), "min = 0.1\nmax_absent = 1", Fail),
        (lacking_one(0.8), "min = 0.1", Inconclusive),
        (lacking_one(0.8), "min = 0.6\nmax_absent = 1", Pass),
        (lacking_one(0.8), "min = 0.7\nmax_absent = 1", Inconclusive),
        (lacking_one(0.8), "min = 0.9\nmax_absent = 1", Fail),
        (lacking_one(80.0), "min = 70\nmax_absent = '20%'", Inconclusive),
        (lower_is_better(lacking_one(0.6)), "max = 0.7\nmax_absent = 1", Inconclusive),
        (lower_is_better(lacking_one(0.1)), "max = 0.9\nmax_absent = 1", Fail),
        (lacking_one(0.8).aggregation("custom"), "min = 0.1\nmax_absent = 1", Inconclusive),
        (Sketch::of("").planned("t", 5).headline(0.8), "min = 0.8", Pass),
        (Sketch::of("").planned("t", 5).headline(0.8).task("u", "1"), "min = 0.8", Inconclusive),
        (Sketch::of("").planned("t", 5).headline(0.8).task("u", "1"), "min = 0.8\nmax_unchecked = '100%'", Pass),
    ]);
}

#[test]
fn no_way_of_reporting_a_score_lifts_it_over_a_floor() {
    let custom = |rights| Sketch::of(rights).aggregation("custom").headline(0.95);
    assert_table([
        (Sketch::of("110").headline(0.6667), "min = 0.6666", Pass),
        (Sketch::of("110").headline(0.6667), "min = 0.6667", Fail),
        (Sketch::of("1000").headline(25.0), "min = 20", Pass),
        (Sketch::of("1000").headline(25.0), "min = 0.9", Inconclusive),
        (custom("1000"), "min = 0.9", Inconclusive),
        (custom("1000"), "min = 0.9\nmax_unchecked = '100%'", Pass),
        (custom("1111"), "min = 0.9", Pass),
    ]);
}

#[test]
fn a_suite_hides_nothing_of_its_tasks() {
    let suite = |member: Sketch, rule: &str, headline| {
        let suites = json!({"s": {"members": ["t", "u"], "aggregation": rule}});
        let run = member.task("u", "1111").reports("u", 1.0).set("suites", suites).reports("s", headline);
        gate(&run.load(), "tasks = ['s']\nmin = 0.9", None).unwrap().decision
    };
    assert_eq!(suite(Sketch::of("1111"), "average", 1.0), Pass);
    let only_headlines = Sketch::of("").planned("t", 4).headline(1.0).set("suites", json!({"s": {"members": ["t"]}}));
    assert_eq!(
        gate(&only_headlines.reports("s", 1.0).load(), "tasks = ['s']\nmin = 0.9", None).unwrap().decision,
        Pass
    );
    assert_eq!(suite(Sketch::of("0000").headline(1.0), "average", 1.0), Fail);
    assert_eq!(suite(Sketch::of("000").planned("t", 4).headline(1.0), "weighted", 1.0), Fail);
    assert_eq!(suite(Sketch::of("0000"), "none", 1.0), Inconclusive);
    assert_eq!(suite(Sketch::of("0000").aggregation("custom").headline(1.0), "average", 1.0), Inconclusive);
    assert_eq!(suite(Sketch::of("1110").grade(3, json!({"weight": 0})), "average", 1.0), Inconclusive);
    assert_eq!(suite(Sketch::of("1110").grade(3, json!({"score": 1})), "average", 1.0), Fail);
}

#[test]
fn doubtful_grades_need_a_rule_and_no_rule_allows_a_contradiction() {
    let last = |more| Sketch::of("1110").grade(3, more);
    let raised = || last(json!({"score": 1}));
    let edited = || last(json!({"score": 1, "edited_from": 0}));
    let unread = || raised().response(3, json!({"output": null}));
    let anything = "min = 0.9\nmax_edited = 9\nmax_unchecked = 9\nmax_disputed = 9\nallow_weights = true";
    assert_table([
        (raised(), anything, Fail),
        (raised().inferred_grader(), "min = 0.9", Inconclusive),
        (raised().inferred_grader(), "min = 0.9\nmax_disputed = 1", Pass),
        (edited(), "min = 0.9", Inconclusive),
        (edited(), "min = 0.9\nmax_edited = '25%'", Pass),
        (edited().response(3, json!({"output": null})), "min = 0.9\nmax_edited = 1", Inconclusive),
        (unread(), "min = 0.9", Inconclusive),
        (unread(), "min = 0.9\nmax_unchecked = 1", Pass),
        (last(json!({"weight": 0})), "min = 0.9", Inconclusive),
        (last(json!({"weight": 0})), "min = 0.9\nallow_weights = true", Pass),
        (raised().own_grader(), "min = 0.9", Pass),
    ]);
}

#[test]
fn an_honest_run_passes_without_its_text_unless_nobody_checked_its_grades() {
    let run = Sketch::of("1111").trial("t", 2, "1111").headline(1.0);
    for why in [Absence::Locked, Absence::Withheld, Absence::Erased] {
        assert_eq!(outcome(&run.stored(&Lost::text_of(&run), why), "min = 0.9"), Some(Pass));
        let never_checked = Lost { tally: true, ..Lost::text_of(&run) };
        assert_eq!(outcome(&run.stored(&never_checked, why), "min = 0.9"), Some(Inconclusive));
        assert_eq!(outcome(&run.stored(&Lost::whole(&["t0", "t1", "t2", "t3"]), why), "min = 0"), Some(Inconclusive));
    }
}

#[test]
fn a_gate_asks_which_of_several_undeclared_metrics_to_judge() {
    let two = Sketch::of("11").trial("t", 1, "11").own_grader().grade(0, json!({"metric": "valid"}));
    assert_eq!(outcome(&two.load(), "min = 0.9"), None);
    assert_eq!(outcome(&two.load(), "min = 0.9\nmetric = 'exact'"), Some(Pass));
    assert_eq!(outcome(&two.aggregation("mean").load(), "min = 0.9"), Some(Pass));
}

#[test]
fn a_smoke_test_counts_the_cases_that_went_from_pass_to_fail() {
    let old = || Sketch::of("1110").task("u", "11");
    let new = |t, u| Sketch::of(t).task("u", u);
    let lower_is_better = |sketch: Sketch| sketch.set("metrics", json!([{"name": "exact", "lower_is_better": true}]));
    for (row, (baseline, run, rules, expected)) in [
        (old(), new("1111", "11"), "max_lost = 0", Pass),
        (old(), new("1101", "11"), "max_lost = 0", Fail),
        (old(), new("1101", "11"), "max_lost = 1", Pass),
        (old(), new("1101", "01"), "max_lost = 1", Fail),
        (old(), new("1101", "01"), "max_lost = 1\ntasks = ['t']", Pass),
        (old(), Sketch::of("1110"), "max_lost = 9", Fail),
        (old(), new("111", "11"), "max_lost = 9", Inconclusive),
        (old(), old().error(0), "max_lost = 9\nmax_errored = 9", Inconclusive),
        (lower_is_better(old()), lower_is_better(new("1111", "11")), "max_lost = 0", Fail),
        (old().grade(0, json!({"score": 0})), old(), "max_lost = 9", Fail),
        (old().headline(0.1), old(), "max_lost = 9", Fail),
        (old().grade(0, json!({"weight": 0})), old(), "max_lost = 9", Inconclusive),
        (old().grade(0, json!({"weight": 0})), old(), "max_lost = 9\nallow_weights = true", Pass),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(gate(&run.load(), rules, Some(&baseline.load())).unwrap().decision, expected, "row {row}");
    }
    let decision = gate(&new("1101", "01").load(), "max_lost = 0", Some(&old().load())).unwrap();
    assert_eq!(decision.checks.last().unwrap().cases, [CaseRef::new("t", "t2"), CaseRef::new("u", "u0")]);

    let graded_in_points = old().own_grader().grades(json!({"score": 0.5})).load();
    assert!(gate(&graded_in_points, "max_lost = 0", Some(&graded_in_points)).is_err());
}
