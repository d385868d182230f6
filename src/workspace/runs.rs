//! `runs`: what a ledger holds, from the records that open and close each run.

use super::Workspace;
use crate::error::Result;
use crate::evidence::{Baseline, RunHeader};
use crate::ledger::Key;
use crate::proof::{Kind, RunId, control};
use crate::verify::Retention;
use crate::words;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;

/// A ledger's runs and baselines, oldest first.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RunList {
    /// Finished or not.
    pub runs: Vec<ListedRun>,
    /// Superseded ones included.
    pub baselines: Vec<Baseline>,
}

/// One run, as its first and last records describe it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ListedRun {
    /// Its id in the ledger.
    pub id: RunId,
    /// Its first record.
    #[serde(flatten)]
    pub opening: RunHeader,
    /// Who opened it. Others may have signed parts of it: `show` names them all.
    pub author: String,
    /// Who closed it.
    pub closed_by: Option<String>,
    /// When it was opened, by that author's own clock.
    pub time: String,
    /// The tags of its policy.
    pub tags: Vec<String>,
    /// Nothing more can be added to it.
    pub closed: bool,
    /// Known once the run is closed.
    pub records: Option<u64>,
    /// Whether it is held, erased or overdue.
    #[serde(flatten)]
    pub retention: Retention,
}

impl Workspace {
    /// Lists the ledger's runs and baselines, without reading any run.
    pub fn runs(&self) -> Result<RunList> {
        let session = self.session();
        let ledger = session.ledger()?;
        let authority = ledger.authority();
        let closes = ledger.records(Key::Kind(Kind::CLOSE), &|_| true)?;
        let closes: HashMap<_, _> = closes.iter().map(|record| (record.entry.run, record)).collect();
        let mut runs = Vec::new();
        let stored = ledger.runs()?;
        let standings = ledger.retention(&stored, crate::ledger::now())?;
        for (run, retention) in stored.into_iter().zip(standings) {
            let mut listed = ListedRun {
                id: run.id,
                opening: run.opening,
                author: authority.member(run.entry.author)?.name.clone(),
                closed_by: None,
                time: words::time(run.entry.time),
                tags: super::log::tags_of(&run.entry),
                closed: false,
                records: None,
                retention,
            };
            if let Some(close) = closes.get(&Some(run.id)) {
                listed.closed = true;
                listed.closed_by = Some(authority.member(close.entry.author)?.name.clone());
                listed.records = Some(close.control::<control::Close>()?.count);
            }
            runs.push(listed);
        }
        let baselines = ledger.baselines()?.into_iter().map(|stored| stored.baseline).collect();
        Ok(RunList { runs, baselines })
    }
}
