use super::Exit;
use super::check::{denominator, draw_labels, draw_scores};
use super::context::Context;
use super::screen::{self, DIM, DOUBT, Screen, clip};
use crate::audit::{self, Coverage, Labels, Score};
use crate::error::Result;
use crate::evidence::{
    Absence, Baseline, Call, Detail, Event, Grade, Identity, Item, Label, Layer, Manifest, Response, RunHeader, json,
};
use crate::ledger::StoredRun;
use crate::proof::{Authority, Entry, Kind, RunId};
use crate::verify::RecordDecoder;
use crate::workspace::resolve::{Place, Resolved};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

/// Show a run, one of its cases, or one record
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required_unless_present = "record")]
    run: Option<String>,
    #[arg(long, value_name = "ID")]
    case: Option<String>,
    #[arg(long, requires = "case")]
    task: Option<String>,
    /// Also the case's raw evidence and recorded calls
    #[arg(long, requires = "case")]
    raw: bool,
    /// The record with this index, as `evl log` lists them
    #[arg(long, value_name = "INDEX", conflicts_with = "run")]
    record: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct ShownRun {
    run: String,
    /// Null for files that were read directly.
    provenance: Option<Provenance>,
    baseline: Option<Baseline>,
    finished: bool,
    identity: Identity,
    manifest: Manifest,
    cases: Coverage,
    scores: Vec<Score>,
    labels: Labels,
    notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Provenance {
    id: RunId,
    #[serde(flatten)]
    opening: RunHeader,
    author: String,
    /// By the author's own clock.
    time: String,
    record: u64,
    /// Null in a bundle, which carries neither policies nor holds.
    policy: Option<String>,
    policy_owner: Option<String>,
    tags: Vec<String>,
    held: Option<bool>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct ShownCase {
    task: String,
    case: String,
    /// Why its text is not shown.
    absent: Option<Absence>,
    redacted: bool,
    responses: Vec<Response>,
    grades: Vec<Grade>,
    /// Oldest first; the last is in force.
    labels: Vec<Label>,
    raw: Vec<String>,
    calls: Vec<Call>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Some(argument) = &self.run else {
            return super::log::show_record(context, self.record.unwrap_or_default());
        };
        let resolved = context.session().resolve(argument)?;
        let run = resolved.load(crate::evidence::KeepText::Examples)?;
        if let Some(id) = &self.case {
            let (task, case) = run.find_case(self.task.as_deref(), id)?;
            let mut shown =
                ShownCase { task: task.into(), case: case.id.clone(), absent: case.absence, ..ShownCase::default() };
            shown.gather(&resolved, if self.raw || context.json { Detail::WithRaw } else { Detail::Parsed })?;
            return context.print(&shown, draw_case);
        }
        let check = audit::check(&run);
        let shown = ShownRun {
            provenance: match &resolved.place {
                Place::Files(_) => None,
                Place::Ledger(run) => Some(provenance(&run.stored())?),
                Place::Bundle(run) => {
                    Some(Provenance::signed(run.id, run.opening.clone(), &run.entry, run.bundle.authority())?)
                }
            },
            baseline: resolved.baseline.clone(),
            notes: check.findings.iter().map(|finding| &finding.message).chain(&check.notes).cloned().collect(),
            run: check.run,
            finished: check.finished,
            identity: check.identity,
            cases: check.cases,
            scores: check.scores,
            labels: check.labels,
            manifest: run.manifest,
        };
        context.print(&shown, draw_run)
    }
}

impl Provenance {
    /// What the run's opening record shows by itself.
    fn signed(id: RunId, opening: RunHeader, entry: &Entry, authority: &Authority) -> Result<Self> {
        Ok(Self {
            id,
            opening,
            author: authority.member(entry.author)?.name.clone(),
            time: screen::time(entry.time),
            record: entry.index,
            policy: None,
            policy_owner: None,
            tags: entry.tags.split_whitespace().map(Into::into).collect(),
            held: None,
        })
    }
}

fn provenance(run: &StoredRun) -> Result<Provenance> {
    let (policy, authority) = (run.ledger.policy(run.policy_index()?)?, run.ledger.authority());
    let opening = RunHeader { sources: run.sources()?, ..run.opening.clone() };
    Ok(Provenance {
        policy: Some(policy.name),
        policy_owner: Some(policy.owner),
        tags: policy.tags,
        held: Some(authority.is_held(Some(run.id))),
        ..Provenance::signed(run.id, opening, &run.entry, authority)?
    })
}

impl ShownCase {
    fn gather(&mut self, resolved: &Resolved, want: Detail) -> Result<()> {
        let mut calls = Vec::new();
        let (task, case) = (self.task.clone(), self.case.clone());
        let mut take = |items: Vec<Item>| {
            for item in items {
                let is_own = item.event.case() == Some((&task, &case));
                self.redacted |= is_own && item.redacted;
                match item.event {
                    Event::Call(call) => calls.push(*call),
                    _ if !is_own => {}
                    Event::Response(response) => self.responses.push(*response),
                    Event::Grade(grade) => self.grades.push(grade),
                    Event::Label(label) => self.labels.push(label),
                    Event::Raw(raw) => self.raw.push(String::from_utf8_lossy(&raw.bytes).into()),
                    _ => {}
                }
            }
            Ok(())
        };
        // In a ledger, only this case's bodies need be read.
        match resolved
            .stored()
            .map(|run| {
                Ok::<_, crate::error::Error>(run.numbering()?.map(|numbering| (run, numbering.case(&task, &case))))
            })
            .transpose()?
            .flatten()
        {
            Some((run, number)) => {
                let mut decoder = RecordDecoder::new(run.ledger.authority(), want);
                let is_wanted = |entry: &Entry| {
                    RecordDecoder::needs(entry.kind, want)
                        && (entry.subject == Some(number) || entry.kind == Kind::CALL)
                };
                run.each_record(&is_wanted, &mut |records| take(decoder.items(&records)?))?;
            }
            None => resolved.source().stream(want, &mut take)?,
        }
        calls.retain(|call| self.responses.iter().any(|response| response.calls.contains(&call.id)));
        self.calls = calls;
        Ok(())
    }
}

fn draw_run(screen: &mut Screen, shown: &ShownRun) {
    screen.heading(&shown.run);
    if let Some(from) = &shown.provenance {
        screen.field("id", from.id.to_string());
        screen.field(
            from.opening.how.name(),
            format!("by {} at {} by their own clock (record {})", from.author, from.time, from.record),
        );
        if let Some((policy, owner)) = from.policy.as_ref().zip(from.policy_owner.as_ref()) {
            let held = if from.held == Some(true) { "; under a legal hold" } else { "" };
            screen.field("policy", format!("{policy}, owned by {owner}; tags: {}{held}", from.tags.join(", ")));
        }
        from.opening.sources.iter().take(4).for_each(|digest| screen.field("source", digest.to_string()));
        from.opening.parents.iter().for_each(|parent| screen.field("repeats", parent.short()));
        from.opening.bundle.iter().for_each(|digest| screen.field("of bundle", digest.to_string()));
    }
    if let Some(baseline) = &shown.baseline {
        screen.field("baseline", format!("{}: {}", baseline.name, baseline.disposition.describe()));
        baseline.caveats.iter().for_each(|caveat| screen.field("caveat", caveat));
    }
    screen.field("identity", shown.identity.evaluation.to_string());
    screen.field("cases", denominator(&shown.cases));
    shown.notes.iter().for_each(|note| screen.field("note", note));
    screen.heading("Settings common to all tasks");
    let settings = &shown.manifest.settings;
    for (name, fields) in Layer::ALL
        .iter()
        .map(|layer| (layer.name(), settings.layer(*layer)))
        .chain([("context", &settings.circumstances)])
    {
        let fields: Vec<_> = fields
            .iter()
            .map(|(field, value)| format!("{field}={}", clip(&json::text(&value.to_json()), 40)))
            .collect();
        if !fields.is_empty() {
            screen.field(name, fields.join(", "));
        }
    }
    draw_scores(screen, &shown.scores, false);
    draw_labels(screen, &shown.labels);
}

pub fn quote(screen: &mut Screen, label: &str, text: &str) {
    screen.item(DIM, &format!("  {label}"), "");
    screen.quote(text);
}

fn draw_case(screen: &mut Screen, shown: &ShownCase) {
    screen.heading(format!("{}/{}", shown.task, shown.case));
    shown.absent.iter().for_each(|why| screen.item(DOUBT, "  ", format!("The text of this case is {}.", why.name())));
    shown.redacted.then(|| screen.field("redacted", "a secret or a masked value was removed"));
    if let Some(first) = shown.responses.first() {
        first.document.iter().for_each(|document| quote(screen, "document", &json::text(document)));
        first.messages.iter().for_each(|turn| quote(screen, &turn.role, &json::text(&turn.content)));
        let choices: Vec<_> = first
            .choices
            .iter()
            .map(|choice| json::text(choice).into_owned())
            .chain(first.continuations.iter().cloned())
            .collect();
        let input = first.input.as_ref().filter(|input| first.messages.iter().all(|turn| turn.content != **input));
        for (label, text) in [
            ("input", input),
            ("prompt", first.prompt.as_ref()),
            ("choices", Some(&choices.join("\n")).filter(|_| !choices.is_empty())),
            ("target", first.target.as_ref()),
        ] {
            text.into_iter().for_each(|text| quote(screen, label, text));
        }
    }
    let trials: std::collections::BTreeSet<_> = shown
        .responses
        .iter()
        .map(|response| response.trial)
        .chain(shown.grades.iter().map(|grade| grade.trial))
        .collect();
    for trial in trials {
        screen.heading(format!("Trial {trial}"));
        shown
            .responses
            .iter()
            .filter(|response| response.trial == trial)
            .for_each(|response| draw_response(screen, response));
        for grade in shown.grades.iter().filter(|grade| grade.trial == trial) {
            let edited =
                grade.edited_from.map(|original| format!(", edited by hand from {original}")).unwrap_or_default();
            screen.field(
                "score",
                format!("{} on {}{edited}", grade.score.map_or("none".into(), |score| score.to_string()), grade.metric),
            );
            grade.extracted.iter().for_each(|text| quote(screen, "extracted", text));
            grade.reason.iter().for_each(|text| quote(screen, "reason", text));
        }
    }
    if !shown.labels.is_empty() {
        screen.heading("Audit labels, oldest first");
    }
    for label in &shown.labels {
        screen
            .field("label", format!("{} by {}", label.label.name(), label.by.as_deref().unwrap_or("the log's author")));
        label.note.iter().for_each(|note| screen.quote(note));
    }
    for raw in shown
        .raw
        .iter()
        .cloned()
        .chain(shown.calls.iter().map(|call| String::from_utf8_lossy(&json::to_vec(call)).into()))
    {
        screen.heading("Raw evidence");
        screen.quote(&raw);
    }
}

fn draw_response(screen: &mut Screen, response: &Response) {
    for step in &response.steps {
        quote(
            screen,
            &step.role,
            &format!(
                "{}{}",
                json::text(&step.content),
                step.tool_calls.as_ref().map(Value::to_string).unwrap_or_default()
            ),
        );
    }
    response.output.iter().for_each(|output| quote(screen, "output", output));
    response
        .error_class
        .iter()
        .for_each(|class| quote(screen, &format!("error ({class})"), response.error.as_deref().unwrap_or_default()));
    let facts = [
        response.finish.as_ref().map(|finish| format!("finish {finish}")),
        response.usage.input_tokens.map(|tokens| format!("{tokens} tokens in")),
        response.usage.output_tokens.map(|tokens| format!("{tokens} out")),
        response.latency_ms.map(|latency| format!("{latency:.0} ms")),
        response.cached.then(|| "from a cache".into()),
    ];
    if facts.iter().any(Option::is_some) {
        screen.field("call", facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    }
}
