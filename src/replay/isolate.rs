//! Divides the gap between two runs among the layers that changed, by changing one at a time.

use super::engine::{Destination, Execution};
use super::plan::{Job, Plan};
use crate::audit::stats::{self, Interval, Sample};
use crate::audit::{Comparison, PairedScores, Pairing, case_score};
use crate::error::{Error, Result};
use crate::evidence::{Case, Detail, Event, Layer, Manifest, Response, Run, RunHeader, RunOrigin, Source, TaskSpec};
use crate::ledger::Appender;
use crate::proof::RunId;
use crate::wire::Part;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;

/// The parts sum to the gap. Scores are means over all cases of each task's main metric.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Isolation {
    pub a: f64,
    pub b: f64,
    pub gap: f64,
    /// The cases that both runs scored and that could be run again.
    pub cases: usize,
    /// What each change does when it alone is made to A.
    pub shares: Vec<Effect>,
    /// What the changes do together beyond the sum of their shares.
    pub interaction: Effect,
    /// What no experiment explained: noise, hidden changes, and layers that could not be switched.
    pub remainder: Effect,
    /// The runs in between, which are now in the ledger.
    pub runs: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Effect {
    pub layers: Vec<Layer>,
    pub share: f64,
    /// 95%. Null for the case set, whose share is arithmetic.
    pub interval: Option<Interval>,
}

pub struct Isolator<'a> {
    pub runs: [&'a Run; 2],
    pub sources: [&'a dyn Source; 2],
    pub ids: [RunId; 2],
    pub plans: [Plan; 2],
    pub changed: Vec<Layer>,
    /// Where A's model answers, and where B's does if that is elsewhere.
    pub destinations: [Option<&'a Destination>; 2],
    /// What the runs in between are called after.
    pub name: String,
}

/// One case that both runs have, with its name in each.
struct Shared<'a> {
    tasks: [&'a str; 2],
    cases: [&'a Case; 2],
    recorded: [f64; 2],
}

impl Shared<'_> {
    /// Its trials, among answers that name cases as `side` does.
    fn answers<'b>(&self, side: usize, all: &'b Answers) -> &'b [Response] {
        all.get(&(self.tasks[side].into(), self.cases[side].id.clone())).map_or(&[], Vec::as_slice)
    }
}

/// The answers of one configuration, by task and case.
type Answers = HashMap<(String, String), Vec<Response>>;

impl<'a> Isolator<'a> {
    /// The changes that act on the answers: those that can be made one at a time, and those that cannot.
    fn generating(&self) -> (Vec<Vec<Layer>>, Vec<Layer>) {
        let among =
            |layers: &[Layer]| self.changed.iter().filter(|layer| layers.contains(layer)).copied().collect::<Vec<_>>();
        let mut server = among(&[Layer::Template, Layer::Model, Layer::Runtime]);
        let mut factors = vec![among(&[Layer::Messages]), among(&[Layer::Decoding])];
        let [a, b] = self.plans.each_ref().map(|plan| plan.jobs.first().map(|job| &job.body["model"]));
        let is_only_change = factors.concat().len() + server.len() == 1;
        factors.push(
            server
                .extract_if(.., |layer| {
                    is_only_change || self.destinations[1].is_some() || (*layer == Layer::Model && a != b)
                })
                .collect(),
        );
        factors.retain(|factor| !factor.is_empty());
        (factors, server)
    }

    /// How many runs must be made. With one change to the answers or none, the two recorded runs are enough.
    pub fn runs_needed(&self) -> usize {
        let (factors, fixed) = self.generating();
        if factors.len() + fixed.len() > 1 && !factors.is_empty() { 1 << factors.len() } else { 0 }
    }

    pub fn isolate(&self, appender: &mut Appender) -> Result<Isolation> {
        let (mut factors, fixed) = self.generating();
        let (shared, overall) = self.shared_cases()?;
        let regrades = self.changed.contains(&Layer::Evaluator);
        let (mut answers, mut runs) = (Vec::new(), Vec::new());
        for corner in 0..self.runs_needed() {
            let switched: Vec<_> = factors
                .iter()
                .enumerate()
                .filter(|(at, _)| corner >> at & 1 == 1)
                .flat_map(|(_, layers)| layers)
                .copied()
                .collect();
            let (name, made) = self.run_between(&switched, &shared, appender)?;
            runs.push(name);
            answers.push(made);
        }
        let to_regrade = self.sources.iter().filter(|_| regrades && answers.is_empty());
        let recorded = to_regrade.map(|source| answers_in(*source)).collect::<Result<Vec<_>>>()?;
        // The score of each shared case at a corner, whose bits say which factors are as in B. The grader's is the highest.
        let (generating, all_generating) = (factors.len(), (1 << factors.len()) - 1);
        let scores = |corner: usize| -> Result<Vec<f64>> {
            let (made, grader) = (corner & all_generating, corner >> generating);
            let side = usize::from(made != 0);
            let score = |case: &Shared| match answers.get(made) {
                Some(answers) => self.grade(case, grader, case.answers(0, answers)),
                None if !regrades || side == grader => Ok(case.recorded[side]),
                None => self.grade(case, grader, case.answers(side, &recorded[side])),
            };
            shared.iter().map(score).collect()
        };
        factors.extend(regrades.then(|| vec![Layer::Evaluator]));
        let (start, end) = (scores(0)?, scores((1 << factors.len()) - 1)?);
        let alone = (0..factors.len()).map(|at| scores(1 << at)).collect::<Result<Vec<_>>>()?;
        let mut shares: Vec<_> =
            factors.iter().zip(&alone).map(|(layers, scores)| paired(layers, &shared, &start, scores)).collect();
        let interaction = (0..shared.len())
            .map(|at| end[at] - start[at] - alone.iter().map(|scores| scores[at] - start[at]).sum::<f64>());
        let interaction = contrast(factors.concat(), &shared, interaction, factors.len() > 1);
        let mut remainder = contrast(
            fixed,
            &shared,
            shared.iter().enumerate().map(|(at, case)| case.recorded[1] - case.recorded[0] - (end[at] - start[at])),
            true,
        );
        let of_other_cases = overall[1]
            - overall[0]
            - shared.iter().map(|case| case.recorded[1] - case.recorded[0]).sum::<f64>() / shared.len() as f64;
        if self.changed.contains(&Layer::Task)
            && self.plans.iter().all(|plan| plan.skipped.is_empty() || runs.is_empty())
        {
            shares.insert(0, Effect { layers: vec![Layer::Task], share: of_other_cases, interval: None });
        } else if of_other_cases.abs() > 1e-12 {
            remainder = Effect { share: remainder.share + of_other_cases, interval: None, ..remainder };
        }
        Ok(Isolation {
            a: overall[0],
            b: overall[1],
            gap: overall[1] - overall[0],
            cases: shared.len(),
            shares,
            interaction,
            remainder,
            runs,
        })
    }

    /// The cases to experiment on, and each run's mean over all of its own.
    fn shared_cases(&self) -> Result<(Vec<Shared<'a>>, [f64; 2])> {
        let metrics = self.runs.map(|run| {
            run.tasks
                .keys()
                .filter_map(|task| Some((task.as_str(), run.metrics(task).into_iter().next()?)))
                .collect::<HashMap<_, _>>()
        });
        let score = |side: usize, task: &str, case: &Case| case_score(case, metrics[side].get(task)?);
        let overall = [0, 1].map(|side| {
            let scores: Vec<_> =
                self.runs[side].all_cases().filter_map(|(task, case)| score(side, task, case)).collect();
            scores.iter().sum::<f64>() / scores.len() as f64
        });
        let (replayable, is_live) = (self.plans.each_ref().map(Plan::cases), self.runs_needed() > 0);
        let can_run = |side: usize, task: &str, case: &Case| {
            !is_live
                || replayable[side].contains(&crate::evidence::CaseRef { task: task.into(), case: case.id.clone() })
        };
        let pairing = Pairing::new(self.runs[0], self.runs[1]);
        let shared =
            pairing.pairs().filter(|(_, pair)| pair.is_same_case() == Some(true)).filter_map(|(task, pair)| {
                let (tasks, cases) = (task.names, [pair.a, pair.b]);
                let recorded = [score(0, tasks[0], cases[0])?, score(1, tasks[1], cases[1])?];
                (0..2).all(|side| can_run(side, tasks[side], cases[side])).then_some(Shared { tasks, cases, recorded })
            });
        let shared: Vec<_> = shared.collect();
        let needs_grader = |side: usize| self.changed.contains(&Layer::Evaluator) || (is_live && side == 0);
        if let Some(why) = (0..2).filter(|&side| needs_grader(side)).find_map(|side| self.plans[side].ungraded.as_ref())
        {
            return Err(Error::unestablished(format!("the runs in between cannot be graded: {why}"))
                .hint("regrade both runs with built-in graders first: evl regrade RUN --grader KIND"));
        }
        if shared.is_empty() {
            let why = self
                .plans
                .iter()
                .flat_map(|plan| &plan.skipped)
                .next()
                .filter(|_| is_live)
                .map(|skipped| format!(": {}", skipped.why));
            return Err(Error::unestablished(format!(
                "no case is scored in both runs and can be run again{}",
                why.unwrap_or_default()
            )));
        }
        Ok((shared, overall))
    }

    /// The mean score of `answers` under the main grader of one side.
    fn grade(&self, case: &Shared, side: usize, answers: &[Response]) -> Result<f64> {
        let mut scores = Vec::new();
        for (panel, answer) in self.plans[side]
            .panels
            .get(case.tasks[side])
            .into_iter()
            .flat_map(|panel| answers.iter().map(move |answer| (panel, answer)))
        {
            scores.extend(panel.grade(answer)?.first().and_then(|grade| grade.score));
        }
        match scores.len() {
            0 => Err(Error::unestablished(format!(
                "case {}/{} got no answer that could be graded in a run in between",
                case.tasks[0], case.cases[0].id
            ))
            .hint("`evl runs` lists them; `evl check` says why")),
            trials => Ok(scores.iter().sum::<f64>() / trials as f64),
        }
    }

    /// Runs A with the `switched` layers as they are in B.
    fn run_between(&self, switched: &[Layer], shared: &[Shared], appender: &mut Appender) -> Result<(String, Answers)> {
        let [a, b] = &self.plans;
        let by_case = |plan: &'_ Plan| {
            plan.jobs
                .iter()
                .enumerate()
                .map(|(at, job)| ((job.case.task.clone(), job.case.case.clone()), at))
                .collect::<HashMap<_, _>>()
        };
        let (places, uses_b_server) = (
            [a, b].map(by_case),
            switched.iter().any(|layer| matches!(layer, Layer::Template | Layer::Model | Layer::Runtime)),
        );
        let mut pairs: Vec<_> = shared
            .iter()
            .map(|case| [0, 1].map(|side| places[side][&(case.tasks[side].into(), case.cases[side].id.clone())]))
            .collect();
        pairs.sort_unstable();
        let jobs =
            pairs.iter().map(|[in_a, in_b]| mixed(&a.jobs[*in_a], &b.jobs[*in_b], switched)).collect::<Result<_>>()?;
        let spec = |[in_a, in_b]: [&str; 2]| {
            let (mut settings, theirs) = (a.manifest.declared(in_a), b.manifest.declared(in_b));
            switched.iter().for_each(|layer| settings.layer_mut(*layer).clone_from(theirs.layer(*layer)));
            (
                in_a.to_owned(),
                TaskSpec {
                    settings,
                    metrics: a.manifest.tasks.get(in_a).map(|task| task.metrics.clone()).unwrap_or_default(),
                },
            )
        };
        let tasks: std::collections::BTreeSet<_> = shared.iter().map(|case| case.tasks).collect();
        let Manifest { settings, tasks, .. } = Manifest::from_tasks("", tasks.into_iter().map(spec).collect());
        let plan = Plan { manifest: Manifest { settings, tasks, ..a.manifest.clone() }, jobs, ..a.clone() };
        let destination = self.destinations[1].filter(|_| uses_b_server).or(self.destinations[0]);
        let destination = destination.ok_or_else(|| {
            Error::input("these changes act on the answers, so the runs in between need a model").hint("add --to URL")
        })?;
        let suffix = if switched.is_empty() {
            "again".into()
        } else {
            switched.iter().map(|layer| layer.name()).collect::<Vec<_>>().join("+")
        };
        let opening = RunHeader {
            parents: self.ids.into(),
            ..RunHeader::new(&format!("{}~{suffix}", self.name), RunOrigin::Replayed, &plan.manifest.format)
        };
        let (id, name) = Execution { plan: &plan, destination, opening, naming: crate::ledger::Naming::MakeUnique }
            .run(appender, |_| {})?;
        let answers = appender.writer()?.ledger().run(id)?.map(|run| answers_in(&run)).transpose()?;
        Ok((name, answers.unwrap_or_default()))
    }
}

fn mixed(a: &Job, b: &Job, switched: &[Layer]) -> Result<Job> {
    if a.dialect != b.dialect {
        return Err(Error::unestablished(
            "the runs speak to the model in different APIs, so their requests cannot be mixed",
        ));
    }
    let is_switched = |member: &str| match Part::of(member) {
        Part::Messages => switched.contains(&Layer::Messages),
        Part::Decoding => switched.contains(&Layer::Decoding),
        Part::Model => switched.contains(&Layer::Model),
        Part::Transport => false,
    };
    let members = |job: &Job, wanted: bool| {
        job.body.as_object().cloned().into_iter().flatten().filter(move |(member, _)| is_switched(member) == wanted)
    };
    let mut job = Job { body: members(a, false).chain(members(b, true)).collect(), ..a.clone() };
    if switched.contains(&Layer::Messages) {
        (job.case.messages, job.case.prompt) = (b.case.messages.clone(), b.case.prompt.clone());
    }
    if switched.contains(&Layer::Model) {
        job.path.clone_from(&b.path);
    }
    Ok(job)
}

fn answers_in(source: &dyn Source) -> Result<Answers> {
    let mut answers = Answers::new();
    source.stream(Detail::Parsed, &mut |items| {
        for item in items {
            if let Event::Response(response) = item.event {
                answers.entry((response.task.clone(), response.case.clone())).or_default().push(*response);
            }
        }
        Ok(())
    })?;
    Ok(answers)
}

fn paired(layers: &[Layer], shared: &[Shared], before: &[f64], after: &[f64]) -> Effect {
    let (mut pairs, mut comparison) = (PairedScores::default(), Comparison::default());
    shared.iter().enumerate().for_each(|(at, case)| pairs.push(before[at], after[at], case.cases[0].group.as_deref()));
    pairs.fill(&mut comparison, None);
    Effect { layers: layers.into(), share: comparison.difference.unwrap_or(0.0), interval: comparison.interval }
}

/// The mean of a value that each case has.
fn contrast(layers: Vec<Layer>, shared: &[Shared], values: impl Iterator<Item = f64>, is_estimate: bool) -> Effect {
    let mut sample = Sample::default();
    values.zip(shared).for_each(|(value, case)| sample.push(value, case.cases[0].group.as_deref()));
    let range = stats::range_of(sample.values().iter().map(|value| value.abs()));
    Effect {
        layers,
        share: sample.mean().unwrap_or(0.0),
        interval: sample.paired_interval(range, false).filter(|_| is_estimate),
    }
}
