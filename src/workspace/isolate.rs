//! `isolate`: the gap between two runs, divided among the layers that changed.

use super::replay_lineage::Parent;
use super::resolve::{self, Resolved};
use super::{Cost, DryRunOr, SendNotice, SendOptions, Workspace};
use crate::audit::{self, DiagnoseOptions, Verdict};
use crate::error::{Error, Result};
use crate::evidence::{KeepText, Layer, Run, RunHeader, RunOrigin};
use crate::ledger::PolicyChoice;
use crate::progress;
use crate::proof::{Kind, RunId};
use crate::replay::{Contender, Isolator, RequestPlan};
use crate::replay::{Effect, Isolation};
use crate::words::quoted;
use serde::Serialize;

/// How to isolate the changes between two runs.
#[derive(Debug, Clone, Default)]
pub struct IsolateOptions {
    /// The URL of the server of A's model. It is needed when several changes act on the answers.
    pub to: Option<String>,
    /// The URL of the server of B's model, template and runtime, if it is another.
    pub to_b: Option<String>,
    /// How to reach the models.
    pub sending: SendOptions,
    /// How the runs in between are kept. The default is the policy of the two that protects all that the other does.
    pub policy: PolicyChoice,
}

/// The body of the signed record of an isolation. A change here changes what is stored.
#[derive(Serialize)]
struct IsolationRecord<'a> {
    runs: [RunId; 2],
    isolation: StoredIsolation<'a>,
}

#[derive(Serialize)]
struct StoredIsolation<'a> {
    a: f64,
    b: f64,
    gap: f64,
    cases: usize,
    shares: Vec<StoredEffect<'a>>,
    interaction: StoredEffect<'a>,
    remainder: StoredEffect<'a>,
}

#[derive(Serialize)]
struct StoredEffect<'a> {
    layers: &'a [Layer],
    share: f64,
    interval: Option<[f64; 2]>,
}

impl Workspace {
    /// Divides the gap between the scores of two runs among the layers that changed.
    ///
    /// If that takes runs in between, they are kept, and so is the result. `notify` then hears the cost before
    /// anything is sent. Otherwise nothing is sent or written.
    pub fn isolate(
        &self,
        a: &str,
        b: &str,
        options: &IsolateOptions,
        mut notify: impl FnMut(SendNotice),
    ) -> Result<DryRunOr<Isolation>> {
        let session = self.session();
        let resolved_a = session.resolve(a)?;
        let resolved_b = session.resolve(b)?;
        let [run_a, run_b] = resolve::load_both([&resolved_a, &resolved_b], KeepText::Nothing)?;
        let diagnosis = audit::diagnose(&run_a, &run_b, &DiagnoseOptions { examples: Some(0), ..Default::default() });
        if !matches!(diagnosis.verdict, Verdict::Changed | Verdict::Confounded) {
            return Err(Error::unestablished(format!("there is nothing to isolate. {}", diagnosis.summary))
                .hint(format!("evl diagnose {} {}", quoted(a), quoted(b))));
        }
        let mut isolator = Isolator {
            a: contender(&run_a, &resolved_a, options.to.as_deref(), &options.sending)?,
            b: contender(&run_b, &resolved_b, options.to_b.as_deref(), &options.sending)?,
            changed: diagnosis.changed_layers(),
        };
        options.sending.apply_to(&mut isolator.a.plan);
        let runs_needed = isolator.runs_needed() as u64;
        if runs_needed > 0 && options.to.is_none() {
            return Err(Isolator::needs_model());
        }
        if options.sending.dry_run {
            return Ok(DryRunOr::DryRun(Cost::announce(&isolator.a.plan, runs_needed, &mut notify)));
        }
        if runs_needed == 0 {
            return Ok(DryRunOr::Done(isolator.isolate_offline()?));
        }

        let cost = Cost::announce(&isolator.a.plan, runs_needed, &mut notify);
        session.appending(options.policy.clone(), |appender| {
            let of_b = Parent::keep(appender, &resolved_b)?;
            let parent = Parent::keep(appender, &resolved_a)?;
            let runs = [parent.id, of_b.id];
            // The replay of a replay is still called after the first run.
            let name = parent.short_name.trim_end_matches("-replayed");
            let header =
                RunHeader { parents: runs.into(), ..RunHeader::new(name, RunOrigin::Replayed, &parent.format) };
            let isolation =
                progress::while_counting("asking", cost.calls, || isolator.isolate_live(appender, &header))?;
            let record = IsolationRecord { runs, isolation: StoredIsolation::of(&isolation) };
            appender.writer()?.append_annotation(Kind::DIAGNOSIS, &runs, None, &record, &isolation.runs)?;
            Ok(DryRunOr::Done(isolation))
        })
    }
}

fn contender<'a>(
    run: &'a Run,
    resolved: &'a Resolved,
    url: Option<&str>,
    sending: &SendOptions,
) -> Result<Contender<'a>> {
    Ok(Contender {
        run,
        source: resolved.source(),
        plan: RequestPlan::of(run, resolved.source())?,
        destination: url.map(|url| sending.destination(url)).transpose()?,
    })
}

impl<'a> StoredIsolation<'a> {
    fn of(isolation: &'a Isolation) -> Self {
        Self {
            a: isolation.a,
            b: isolation.b,
            gap: isolation.gap,
            cases: isolation.cases,
            shares: isolation.shares.iter().map(StoredEffect::of).collect(),
            interaction: StoredEffect::of(&isolation.interaction),
            remainder: StoredEffect::of(&isolation.remainder),
        }
    }
}

impl<'a> StoredEffect<'a> {
    fn of(effect: &'a Effect) -> Self {
        Self { layers: &effect.layers, share: effect.share, interval: effect.interval }
    }
}
