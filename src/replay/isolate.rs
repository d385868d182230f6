//! Divides the gap between two runs among the layers that changed, by changing one at a time.

use super::mix::mixed_plan;
use super::shares::{Effect, Experiments, Isolation};
use super::{Destination, Execution, MadeRun, RequestPlan};
use crate::audit::{Pairing, case_score};
use crate::error::{Error, Result};
use crate::evidence::{Case, CaseRef, Detail, Event, Layer, Metric, Run, RunHeader, Source};
use crate::ledger::{Appender, Naming};
use std::collections::HashMap;

/// The layers that only a server can switch.
const SERVER_LAYERS: [Layer; 3] = [Layer::Template, Layer::Model, Layer::Runtime];
/// A smaller share is an error of rounding.
const SHARE_MIN: f64 = 1e-12;

/// One of the two runs.
pub struct Contender<'a> {
    pub run: &'a Run,
    pub source: &'a dyn Source,
    pub plan: RequestPlan,
    /// Where its model answers. B needs none if that is where A's does.
    pub destination: Option<Destination>,
}

pub struct Isolator<'a> {
    pub a: Contender<'a>,
    pub b: Contender<'a>,
    pub changed: Vec<Layer>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    A,
    B,
}

/// The changed layers that act on the answers.
struct Changes {
    /// Each of these can be made alone.
    switchable: Vec<Vec<Layer>>,
    unswitchable: Vec<Layer>,
}

/// One case that both runs scored.
struct SharedCase<'a> {
    a: ScoredCase,
    b: ScoredCase,
    group: Option<&'a str>,
}

struct ScoredCase {
    name: CaseRef,
    score: f64,
}

/// A run in between, which names its cases as A does.
struct Between<'a> {
    switched: &'a [Layer],
    source: &'a dyn Source,
}

/// Scores a run's cases by the main metric of their task.
struct MainScores<'a>(HashMap<&'a str, Metric>);

impl SharedCase<'_> {
    fn on(&self, side: Side) -> &ScoredCase {
        match side {
            Side::A => &self.a,
            Side::B => &self.b,
        }
    }
}

impl<'a> MainScores<'a> {
    fn of(run: &'a Run) -> Self {
        let main_metric = |task: &'a String| Some((task.as_str(), run.metrics(task).into_iter().next()?));
        Self(run.tasks.keys().filter_map(main_metric).collect())
    }

    fn scored(&self, task: &str, case: &Case) -> Option<ScoredCase> {
        Some(ScoredCase { score: case_score(case, self.0.get(task)?)?, name: CaseRef::new(task, &case.id) })
    }
}

impl<'a> Isolator<'a> {
    /// How many runs must be made. With one change to the answers or none, the two recorded runs are enough.
    pub fn runs_needed(&self) -> usize {
        let Changes { switchable, unswitchable } = self.changes();
        if switchable.is_empty() || switchable.len() + unswitchable.len() == 1 {
            return 0;
        }
        combinations(&switchable).len()
    }

    /// For when no run must be made.
    pub fn isolate_offline(&self) -> Result<Isolation> {
        self.divide(&self.shared_cases()?, &[])
    }

    /// Makes the runs in between, whose names begin with that in `header`.
    pub fn isolate_live(&self, appender: &mut Appender, header: &RunHeader) -> Result<Isolation> {
        let shared = self.shared_cases()?;
        let cases = shared.iter().map(|case| (case.a.name.clone(), case.b.name.clone())).collect();
        let combinations = combinations(&self.changes().switchable);
        let mut made = Vec::new();
        for switched in &combinations {
            made.push(self.run_between(header, switched, &cases, appender)?);
        }
        let ledger = appender.writer()?.ledger();
        let mut stored = Vec::new();
        for run in &made {
            stored.push(ledger.existing_run(run.id)?);
        }
        let between: Vec<_> =
            combinations.iter().zip(&stored).map(|(switched, source)| Between { switched, source }).collect();
        let runs = made.into_iter().map(|run| run.name).collect();
        Ok(Isolation { runs, ..self.divide(&shared, &between)? })
    }

    fn contender(&self, side: Side) -> &Contender<'a> {
        match side {
            Side::A => &self.a,
            Side::B => &self.b,
        }
    }

    fn changes(&self) -> Changes {
        let changed_among =
            |layers: &[Layer]| self.changed.iter().copied().filter(|layer| layers.contains(layer)).collect::<Vec<_>>();
        let messages = changed_among(&[Layer::Messages]);
        let decoding = changed_among(&[Layer::Decoding]);
        let server = changed_among(&SERVER_LAYERS);
        // B itself is the experiment for a lone change, and one server can switch a model that has another name.
        let is_only_change = messages.len() + decoding.len() + server.len() == 1;
        let model_asked = |side| self.contender(side).plan.jobs.first().map(|job| &job.body["model"]);
        let is_renamed = model_asked(Side::A) != model_asked(Side::B);
        let can_switch =
            |layer: &Layer| is_only_change || self.b.destination.is_some() || (*layer == Layer::Model && is_renamed);
        let (server, unswitchable) = server.into_iter().partition(can_switch);
        let mut switchable = vec![messages, decoding, server];
        switchable.retain(|layers| !layers.is_empty());
        Changes { switchable, unswitchable }
    }

    fn has_other_grader(&self) -> bool {
        self.changed.contains(&Layer::Evaluator)
    }

    /// The cases to experiment on: at least one.
    fn shared_cases(&self) -> Result<Vec<SharedCase<'a>>> {
        let is_live = self.runs_needed() > 0;
        if is_live || self.has_other_grader() {
            require_graders(&self.a.plan)?;
        }
        if self.has_other_grader() {
            require_graders(&self.b.plan)?;
        }
        let scores_of_a = MainScores::of(self.a.run);
        let scores_of_b = MainScores::of(self.b.run);
        let mut shared = Vec::new();
        for (task, pair) in Pairing::new(self.a.run, self.b.run).pairs() {
            let [task_in_a, task_in_b] = task.names;
            if pair.is_same_case() == Some(true)
                && let Some(a) = scores_of_a.scored(task_in_a, pair.a)
                && let Some(b) = scores_of_b.scored(task_in_b, pair.b)
            {
                shared.push(SharedCase { a, b, group: pair.a.group.as_deref() });
            }
        }
        if is_live {
            for side in [Side::A, Side::B] {
                let replayable = self.contender(side).plan.cases();
                shared.retain(|case| replayable.contains(&case.on(side).name));
            }
        }
        if shared.is_empty() {
            let mut message = String::from("no case is scored in both runs and can be run again");
            if is_live && let Some(skipped) = self.a.plan.skipped.first().or(self.b.plan.skipped.first()) {
                message += &format!(": {}", skipped.why);
            }
            return Err(Error::unestablished(message));
        }
        Ok(shared)
    }

    /// Runs A with the `switched` layers as they are in B.
    fn run_between(
        &self,
        header: &RunHeader,
        switched: &[Layer],
        cases: &HashMap<CaseRef, CaseRef>,
        appender: &mut Appender,
    ) -> Result<MadeRun> {
        let plan = mixed_plan(&self.a.plan, &self.b.plan, cases, switched)?;
        let switches_server = switched.iter().any(|layer| SERVER_LAYERS.contains(layer));
        let destination = match (&self.a.destination, &self.b.destination) {
            (_, Some(of_b)) if switches_server => of_b,
            (Some(of_a), _) => of_a,
            (None, _) => return Err(Self::needs_model()),
        };
        let layers: Vec<_> = switched.iter().map(|layer| layer.name()).collect();
        let name = &header.name;
        let name = if layers.is_empty() { format!("{name}~again") } else { format!("{name}~{}", layers.join("+")) };
        let header = RunHeader { name, ..header.clone() };
        Execution { plan: &plan, destination, header, naming: Naming::MakeUnique }.run(appender, |_| {})
    }

    /// The error for runs in between that have no server.
    pub fn needs_model() -> Error {
        Error::input("several changes act on the answers, so the runs in between need a model").hint("add --to URL")
    }

    fn divide(&self, shared: &[SharedCase], between: &[Between]) -> Result<Isolation> {
        let Changes { switchable, unswitchable } = self.changes();
        let scores = |switched: &[Layer], grader| self.scores(shared, between, switched, grader);
        let last_grader = if self.has_other_grader() { Side::B } else { Side::A };
        let mut experiments = Experiments {
            groups: shared.iter().map(|case| case.group).collect(),
            recorded_gains: shared.iter().map(|case| case.b.score - case.a.score).collect(),
            unchanged: scores(&[], Side::A)?,
            all_changed: scores(&switchable.concat(), last_grader)?,
            alone: Vec::new(),
        };
        for layers in &switchable {
            experiments.alone.push((layers.clone(), scores(layers, Side::A)?));
        }
        if self.has_other_grader() {
            experiments.alone.push((vec![Layer::Evaluator], scores(&[], Side::B)?));
        }
        let mut shares = experiments.shares();
        let mut remainder = experiments.remainder(unswitchable);

        let a = mean_score(self.a.run);
        let b = mean_score(self.b.run);
        // That is the share of the case set, unless cases were also left out because they could not be run again.
        let of_other_cases = b - a - experiments.mean_recorded_gain();
        let none_was_skipped = between.is_empty() || (self.a.plan.skipped.is_empty() && self.b.plan.skipped.is_empty());
        if self.changed.contains(&Layer::Task) && none_was_skipped {
            shares.insert(0, Effect { layers: vec![Layer::Task], share: of_other_cases, interval: None });
        } else if of_other_cases.abs() > SHARE_MIN {
            remainder.share += of_other_cases;
            remainder.interval = None;
        }
        let interaction = experiments.interaction();
        Ok(Isolation { a, b, gap: b - a, cases: shared.len(), shares, interaction, remainder, runs: Vec::new() })
    }

    /// Each shared case's score when A is asked with the `switched` layers of B, and graded as on the side `grader`.
    fn scores(&self, shared: &[SharedCase], between: &[Between], switched: &[Layer], grader: Side) -> Result<Vec<f64>> {
        if let Some(run) = between.iter().find(|run| run.switched == switched) {
            return self.grade_again(shared, run.source, Side::A, grader);
        }
        let answerer = if switched.is_empty() { Side::A } else { Side::B };
        if answerer == grader || !self.has_other_grader() {
            return Ok(shared.iter().map(|case| case.on(answerer).score).collect());
        }
        self.grade_again(shared, self.contender(answerer).source, answerer, grader)
    }

    /// Each shared case's mean score under the main grader of one side. `answers` names cases as `naming` does.
    fn grade_again(&self, shared: &[SharedCase], answers: &dyn Source, naming: Side, grader: Side) -> Result<Vec<f64>> {
        let places: HashMap<_, _> = shared.iter().enumerate().map(|(at, case)| (&case.on(naming).name, at)).collect();
        let graders_by_task = &self.contender(grader).plan.graders;
        let mut trial_scores = vec![Vec::new(); shared.len()];
        answers.stream(Detail::Parsed, &mut |items| {
            for item in items {
                if let Event::Response(response) = item.event
                    && let Some(&at) = places.get(&CaseRef::new(&response.task, &response.case))
                    && let Some(graders) = graders_by_task.get(&shared[at].on(grader).name.task)
                    && let Some(score) = graders.grade(&response)?.first().and_then(|grade| grade.score)
                {
                    trial_scores[at].push(score);
                }
            }
            Ok(())
        })?;
        if let Some(at) = trial_scores.iter().position(Vec::is_empty) {
            let case = &shared[at].a.name;
            return Err(Error::unestablished(format!(
                "case {case} got no answer that could be graded in a run in between"
            ))
            .hint("`evl runs` lists them; `evl check` says why"));
        }
        Ok(trial_scores.iter().map(|scores| mean(scores)).collect())
    }
}

/// The layers of every set of `changes`, from that of none to that of all.
fn combinations(changes: &[Vec<Layer>]) -> Vec<Vec<Layer>> {
    let mut all = vec![Vec::new()];
    for change in changes {
        for mut layers in all.clone() {
            layers.extend(change);
            all.push(layers);
        }
    }
    all
}

fn require_graders(plan: &RequestPlan) -> Result<()> {
    let Some(why) = &plan.ungraded else { return Ok(()) };
    Err(Error::unestablished(format!("the runs in between cannot be graded: {why}"))
        .hint("regrade both runs with built-in graders first: evl regrade RUN --grader KIND"))
}

/// Over all of the run's cases, shared or not.
fn mean_score(run: &Run) -> f64 {
    let main = MainScores::of(run);
    let scores: Vec<_> = run.all_cases().filter_map(|(task, case)| Some(main.scored(task, case)?.score)).collect();
    mean(&scores)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
