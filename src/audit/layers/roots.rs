//! Points each change that another explains at that other one.

use super::cases::PROMPT_PARTS;
use super::{Change, Differences};
use crate::evidence::{Layer, Run};

/// A change that would explain another.
#[derive(Clone, Copy, PartialEq)]
enum Root<'a> {
    /// Any change in another layer.
    Any,
    /// A change of any of the layer's settings.
    Layer(Layer),
    Field(Layer, &'a str),
}

impl<'a> Root<'a> {
    /// Reads it as a manifest's `follows` writes it: `*`, `layer` or `layer.field`.
    fn parse(written: &'a str) -> Option<Self> {
        if written == "*" {
            return Some(Self::Any);
        }
        match Layer::of_path(written) {
            Some((layer, field)) => Some(Self::Field(layer, field)),
            None => written.parse().ok().map(Self::Layer),
        }
    }

    /// Whether `change`, in `layer`, is this root of a change in `own_layer`.
    fn is(self, layer: Layer, change: &Change, own_layer: Layer) -> bool {
        match self {
            Self::Any => layer != own_layer,
            Self::Layer(wanted) => layer == wanted && change.cases.is_none() && change.field != "tools",
            Self::Field(wanted, field) => layer == wanted && change.field == field,
        }
    }
}

/// Drops the stand-ins that the cases overrule, and gives each follow-on change its root.
pub(super) fn trace(runs: [&Run; 2], found: &mut Differences) {
    let is_overruled = |layer: &Layer, field: &str| {
        let path = format!("{layer}.{field}");
        found.settled.contains(layer) && runs.iter().any(|run| run.manifest.stand_ins.contains(&path))
    };
    found.changes.retain(|(layer, change)| change.cases.is_some() || !is_overruled(layer, &change.field));
    found.withheld.retain(|(layer, field)| !is_overruled(layer, field));
    let roots: Vec<_> = found.changes.iter().map(|(layer, change)| roots_of(runs, found, *layer, change)).collect();
    // Indirect fields go first, so that they never stand as the root of what they caused.
    let (indirect, direct): (Vec<_>, Vec<_>) = (0..roots.len()).partition(|&at| roots[at].contains(&Root::Any));
    for at in indirect.into_iter().chain(direct) {
        let follows = explanation(&found.changes, at, &roots[at]);
        let (_, change) = &mut found.changes[at];
        change.indirect = follows.is_some() && roots[at].contains(&Root::Any);
        change.follows = follows;
    }
}

/// The first other change that is one of `roots`, as `layer.field`.
fn explanation(changes: &[(Layer, Change)], own_place: usize, roots: &[Root]) -> Option<String> {
    let (own_layer, _) = changes[own_place];
    for (place, (layer, other)) in changes.iter().enumerate() {
        if place != own_place && !other.indirect && roots.iter().any(|root| root.is(*layer, other, own_layer)) {
            return Some(format!("{layer}.{}", other.field));
        }
    }
    None
}

fn roots_of<'a>(runs: [&'a Run; 2], found: &Differences, layer: Layer, change: &Change) -> Vec<Root<'a>> {
    let path = format!("{layer}.{}", change.field);
    let declared = runs.into_iter().filter_map(|run| run.manifest.follows.get(&path)).flatten();
    let mut roots: Vec<_> = declared.filter_map(|written| Root::parse(written)).collect();
    if layer == Layer::Messages && change.cases.is_some() {
        roots.extend([Root::Layer(Layer::Messages), Root::Field(Layer::Template, "chat")]);
        if found.has_rendered_prompts {
            roots.push(Root::Layer(Layer::Template));
        }
    } else if layer == Layer::Messages {
        // Wording that someone set is a change of its own, whatever else shapes the prompts that were sent.
        let is_prompt_part = PROMPT_PARTS.iter().any(|(field, _)| *field == change.field);
        roots.retain(|root| !is_prompt_part && *root != Root::Any);
    }
    let is_build = layer == Layer::Runtime && change.field == "fingerprint";
    if is_build || (layer == Layer::Decoding && found.undeclared.contains(&change.field)) {
        roots.push(Root::Field(Layer::Model, "id"));
    }
    roots
}
