use super::Exit;
use super::context::{Context, PolicyArguments};
use super::replay::{Cost, Sending, derived};
use super::screen::{self, BOLD, DIM, Screen, signed};
use crate::audit::{self, DiagnoseOptions, Verdict};
use crate::error::{Error, Result};
use crate::evidence::RunOrigin;
use crate::ledger::Ledger;
use crate::proof::{Kind, RunId};
use crate::replay::{Effect, Isolation, Isolator, Plan};
use crate::words::{count, quoted};
use crate::workspace::resolve;

/// Divide a score gap among the layers that changed
///
/// Builds the runs in between A and B. A changed case set or grader needs no model; changed messages, decoding or
/// model do, when more than one of them changed.
#[derive(clap::Args)]
pub struct Arguments {
    a: String,
    b: String,
    /// The server of A's model
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// The server of B's model, template and runtime, if it is another
    #[arg(long, value_name = "URL", requires = "to")]
    to_b: Option<String>,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    policy: PolicyArguments,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let resolved = [context.session().resolve(&self.a)?, context.session().resolve(&self.b)?];
        let runs = resolve::load_both(resolved.each_ref(), crate::evidence::KeepText::Examples)?;
        let diagnosis = audit::diagnose(&runs[0], &runs[1], &DiagnoseOptions::default());
        if !matches!(diagnosis.verdict, Verdict::Changed | Verdict::Confounded) {
            return Err(Error::unestablished(format!("there is nothing to isolate. {}", diagnosis.summary))
                .hint(format!("evl diagnose {} {}", quoted(&self.a), quoted(&self.b))));
        }
        let mut plans = [Plan::of(&runs[0], resolved[0].source())?, Plan::of(&runs[1], resolved[1].source())?];
        self.sending.adjust(&mut plans[0]);
        let [to, to_b] =
            [&self.to, &self.to_b].map(|url| url.as_deref().map(|url| self.sending.destination(url)).transpose());
        let (to, to_b) = (to?, to_b?);
        let ids = [resolved[0].id()?, resolved[1].id()?];
        let mut isolator = Isolator {
            runs: runs.each_ref(),
            sources: resolved.each_ref().map(|resolved| resolved.source()),
            ids,
            plans,
            changed: diagnosis.changed_layers(),
            destinations: [to.as_ref(), to_b.as_ref()],
            name: String::new(),
        };
        let needed = isolator.runs_needed() as u64;
        if needed > 0 && to.is_none() {
            return Err(Error::input("several changes act on the answers, so the runs in between need a model")
                .hint("add --to URL"));
        }
        let cost = (needed > 0 || self.sending.dry_run).then(|| Cost::announce(&isolator.plans[0], needed));
        if self.sending.dry_run {
            return context.print(&cost, |_, _| {});
        }
        let isolation = context.session().appending(self.policy.choice()?, |appender| {
            if needed == 0 {
                return isolator.isolate(appender);
            }
            derived(appender, &resolved[1], RunOrigin::Replayed, None, "")?;
            isolator.name = derived(appender, &resolved[0], RunOrigin::Replayed, None, "")?
                .name
                .trim_end_matches("-replayed")
                .into();
            if self.policy.policy.is_none() {
                require_one_policy(appender.writer()?.ledger(), ids)?;
            }
            let calls = needed * isolator.plans[0].jobs.len() as u64 * u64::from(isolator.plans[0].trials);
            let isolation = crate::progress::while_counting("asking", calls, || isolator.isolate(appender))?;
            appender.writer()?.append_annotation(
                Kind::DIAGNOSIS,
                &ids,
                None,
                &Stored { runs: ids, isolation: &isolation },
            )?;
            Ok(isolation)
        })?;
        context.print(&isolation, draw)
    }
}

/// The runs in between mix the text of both runs, and would otherwise be kept as only A is.
fn require_one_policy(ledger: &Ledger, ids: [RunId; 2]) -> Result<()> {
    let name = |id| ledger.run(id)?.map(|run| Ok::<_, Error>(ledger.policy(run.policy_index()?)?.name)).transpose();
    match (name(ids[0])?, name(ids[1])?) {
        (Some(a), Some(b)) if a != b => Err(Error::input(format!("A is kept under the policy {a}, and B under {b}"))
            .hint("choose one for the runs in between with --policy")),
        _ => Ok(()),
    }
}

#[derive(serde::Serialize)]
struct Stored<'a> {
    runs: [RunId; 2],
    isolation: &'a Isolation,
}

fn draw(screen: &mut Screen, isolation: &Isolation) {
    screen.item(
        BOLD,
        "",
        format!(
            "A scores {:.3} and B {:.3}: a gap of {}, divided over {}.",
            isolation.a,
            isolation.b,
            signed(Some(isolation.gap)),
            count(isolation.cases, "shared case")
        ),
    );
    let names = |effect: &Effect| effect.layers.iter().map(|layer| layer.name()).collect::<Vec<_>>().join(" + ");
    let row = |name: String, effect: &Effect| {
        vec![name, signed(Some((effect.share * 1e9).round() / 1e9)), screen::interval(effect.interval, signed)]
    };
    let mut table = vec![["change", "share", "95% interval"].map(String::from).to_vec()];
    table.extend(isolation.shares.iter().map(|effect| row(format!("{} alone", names(effect)), effect)));
    table.extend([row("interaction".into(), &isolation.interaction), row("remainder".into(), &isolation.remainder)]);
    screen.table(&table);
    let fixed = if isolation.remainder.layers.is_empty() {
        String::new()
    } else {
        format!(", and {}, which one server cannot switch (see --to-b)", names(&isolation.remainder))
    };
    screen.item(DIM, "  ", format!("The remainder is what no experiment explained: noise and unseen changes{fixed}. A share whose interval holds zero may be chance."));
    if !isolation.runs.is_empty() {
        screen.field("kept", isolation.runs.join(", "));
    }
}
