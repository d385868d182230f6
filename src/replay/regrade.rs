//! A run's answers under other graders, as a new run. The recorded grades stay where they are.

use crate::error::Result;
use crate::evidence::{Detail, Event, Item, Layer, Manifest, Sink, Source};
use crate::grade::{Grader, GraderSet};
use rayon::prelude::*;
use std::collections::BTreeMap;

pub struct Regraded<'a> {
    pub original: &'a dyn Source,
    /// The original's, all in one.
    pub manifest: &'a Manifest,
    /// What it says of the original's erased cases.
    pub inherited: Option<Event>,
    /// By task.
    pub graders: BTreeMap<String, GraderSet>,
    /// They are the run's own graders, and gave every recorded grade, so its evaluator settings stand.
    pub is_same_evaluator: bool,
}

impl Regraded<'_> {
    fn new_manifest(&self) -> Manifest {
        if self.is_same_evaluator {
            return Manifest { suites: BTreeMap::new(), ..self.manifest.clone() };
        }
        let mut manifest = Manifest { metrics: Vec::new(), suites: BTreeMap::new(), ..self.manifest.clone() };
        manifest.settings.evaluator.clear();
        for (task, graders) in &self.graders {
            let spec = manifest.tasks.entry(task.clone()).or_default();
            spec.settings.evaluator.clear();
            spec.settings.set(Layer::Evaluator, "graders", serde_json::json!(graders.graders().collect::<Vec<_>>()));
            spec.metrics = graders.graders().map(Grader::metric).collect();
        }
        manifest.absent_is_default.insert(Layer::Evaluator);
        manifest
    }

    fn regrade(&self, mut item: Item) -> Result<Vec<Item>> {
        item.line = None;
        match &mut item.event {
            Event::Response(response) => {
                response.calls.clear();
                response.observed.retain(|path, _| self.is_same_evaluator || !path.starts_with("evaluator."));
                let grades = match self.graders.get(&response.task) {
                    Some(graders) => graders.grade(response)?,
                    None => Vec::new(),
                };
                let mut items = vec![item];
                items.extend(grades.into_iter().map(|grade| Item::from(Event::Grade(grade))));
                Ok(items)
            }
            Event::Summary(summary) => {
                summary.scores.clear();
                Ok(vec![item])
            }
            Event::Close => Ok(vec![item]),
            _ => Ok(Vec::new()),
        }
    }
}

impl Source for Regraded<'_> {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn stream(&self, _: Detail, sink: &mut Sink) -> Result<()> {
        sink(vec![Event::Manifest(Box::new(self.new_manifest())).into()])?;
        if let Some(inherited) = &self.inherited {
            sink(vec![inherited.clone().into()])?;
        }
        self.original.stream(Detail::Parsed, &mut |items| {
            let regraded = items.into_par_iter().map(|item| self.regrade(item)).collect::<Result<Vec<_>>>()?;
            sink(regraded.into_iter().flatten().collect())
        })
    }
}
