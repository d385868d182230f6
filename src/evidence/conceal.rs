//! Takes the text out of a manifest, so that what is left can go wherever the scores go.
//!
//! Text is content unless it is known not to be: only numbers, booleans and the names listed here stay.

use super::settings::CIRCUMSTANCES;
use super::{Digest, Layer, Manifest, Plan, Setting};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// An address lies outside every identity, so not even its digest is kept.
pub(super) const ADDRESSES: [&str; 3] = ["host", "endpoint", "base_url"];
/// What stands for the words in `changeable`.
const SOME_CHANGE: &str = "what it names changes";

/// The settings that name a public thing, by layer. A circumstance has none.
const NAMES: [(Option<Layer>, &[&str]); 7] = [
    (
        Some(Layer::Task),
        &["dataset", "dataset_name", "dataset_path", "split", "test_split", "validation_split", "version"],
    ),
    (Some(Layer::Template), &["adapter"]),
    (
        Some(Layer::Model),
        &[
            "id",
            "served",
            "revision",
            "provider",
            "route",
            "weights",
            "dtype",
            "loaded_dtype",
            "quantization",
            "quantisation",
            "declared_ollama_id",
        ],
    ),
    (Some(Layer::Decoding), &["output_type", "reasoning_effort"]),
    (Some(Layer::Runtime), &["backend", "server", "build", "fingerprint"]),
    (Some(Layer::Evaluator), &["judge", "version"]),
    (None, &["code_revision", "harness_version", "device", "driver", "torch", "transformers"]),
];

/// What was taken out of a manifest.
#[derive(Default)]
pub struct Originals {
    /// Each value after its salt, by the digest of the two.
    pub wording: BTreeMap<Digest, Value>,
    /// The same for paths and addresses.
    pub local: BTreeMap<Digest, Value>,
    /// The plain digest of each value but the addresses, by its salted one.
    pub digests: BTreeMap<Digest, Digest>,
    pub detail: Option<ManifestDetail>,
}

/// The body of a `manifest-detail` record: the text of a manifest that is no setting.
#[derive(Serialize, Deserialize)]
pub struct ManifestDetail {
    /// The plan with the ids of its cases.
    planned: Value,
    changeable: BTreeMap<String, String>,
}

impl Setting {
    /// Whether it may stand with the scores as the value of this field.
    pub(crate) fn is_clear(&self, layer: Option<Layer>, field: &str) -> bool {
        let is_listed = || NAMES.iter().any(|(own, fields)| *own == layer && fields.contains(&field));
        match self {
            Self::Default | Self::NotObservable | Self::Redacted => true,
            // A digest that a user gave is a digest of text like any other.
            Self::Concealed(_) | Self::Salted(_) => false,
            Self::Known(Value::String(text)) => {
                text.is_empty() || (is_listed() && !self.is_private(None) && !may_be_local(text))
            }
            Self::Known(Value::Array(items)) => items.is_empty(),
            Self::Known(Value::Object(members)) => members.is_empty(),
            Self::Known(Value::Null | Value::Bool(_) | Value::Number(_)) => true,
        }
    }
}

/// No public name has these signs of a path or an address, which [`Setting::is_local`] leaves in an identity.
fn may_be_local(name: &str) -> bool {
    let is_weights =
        name.contains('/') && [".safetensors", ".bin", ".pt", ".parquet"].iter().any(|end| name.ends_with(end));
    let is_port = |(_, port): (&str, &str)| port.parse::<u16>().is_ok();
    let is_address = name.split_once('/').and_then(|(host, _)| host.split_once(':')).is_some_and(is_port);
    is_weights || is_address || name.contains(['$', '\\']) || name.starts_with("file:")
}

impl Manifest {
    /// Replaces all text by salted digests. `new_salt` must give fresh random bytes on each call.
    pub(crate) fn conceal(&mut self, new_salt: impl Fn() -> [u8; 16]) -> Originals {
        let mut originals = Originals { detail: self.take_detail(), ..Originals::default() };
        // Wording may be published while local detail is not, so the two have a salt each.
        let wording_salt = hex::encode(new_salt());
        let local_salt = hex::encode(new_salt());
        for (layer, field, setting) in self.settings_mut() {
            if setting.is_clear(layer, field) {
                continue;
            }
            let is_address = layer.is_none() && ADDRESSES.contains(&field);
            let (salt, kept_among) = if is_address || setting.is_local() {
                (&local_salt, &mut originals.local)
            } else {
                (&wording_salt, &mut originals.wording)
            };
            let salted = json!([salt, setting]);
            let handle = Digest::of_value(&salted);
            kept_among.insert(handle, salted);
            if !is_address && !setting.is_withheld() {
                originals.digests.entry(handle).or_insert_with(|| setting.digest());
            }
            *setting = Setting::Salted(handle);
        }
        originals
    }

    fn take_detail(&mut self) -> Option<ManifestDetail> {
        if !self.plan.lists_ids() && self.changeable.is_empty() {
            return None;
        }
        let detail = ManifestDetail { planned: json!(self.plan), changeable: self.changeable.clone() };
        self.plan.forget_ids();
        for why in self.changeable.values_mut() {
            *why = SOME_CHANGE.into();
        }
        Some(detail)
    }

    /// Puts back what [`Self::conceal`] took out. Readers with and without it must see the same denominators, so
    /// it returns false, and changes nothing, if the sizes differ.
    pub(crate) fn restore_detail(&mut self, detail: ManifestDetail) -> bool {
        let Some(plan) = Plan::read(&detail.planned) else { return false };
        let mut sizes = plan.clone();
        sizes.forget_ids();
        if sizes != self.plan || !detail.changeable.keys().eq(self.changeable.keys()) {
            return false;
        }
        self.plan = plan;
        self.changeable = detail.changeable;
        true
    }

    /// Puts back the values that are among `originals`, and of the others those whose plain digest is in `digests`.
    pub(crate) fn reveal(&mut self, originals: &BTreeMap<Digest, Value>, digests: &BTreeMap<Digest, Digest>) {
        for (_, _, setting) in self.settings_mut() {
            let original = match setting {
                Setting::Concealed(digest) => originals.get(digest),
                Setting::Salted(handle) => originals.get(handle).and_then(|salted| salted.get(1)),
                _ => None,
            };
            match original {
                Some(original) => *setting = original.clone().into(),
                None => setting.reveal_digest(digests),
            }
        }
    }

    /// Every setting of the run and of its tasks, with its layer and name. A circumstance has no layer.
    fn settings_mut(&mut self) -> Vec<(Option<Layer>, &str, &mut Setting)> {
        let mut sections = Vec::from(self.settings.sections_mut());
        for task in self.tasks.values_mut() {
            sections.extend(task.settings.sections_mut());
        }
        // Nothing is known about unknown keys, so they count as messages, where no name is listed.
        sections.push((Some(Layer::Messages), &mut self.other));

        let mut found = Vec::new();
        for (layer, fields) in sections {
            for (field, setting) in fields {
                let is_circumstance = CIRCUMSTANCES.contains(&field.as_str());
                found.push((if is_circumstance { None } else { layer }, field.as_str(), setting));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_and_listed_names_stay_and_all_else_comes_back() {
        let original: Manifest = serde_json::from_value(json!({
            "task": {"planned": {"t": ["case-one"]}, "dataset": "arith"},
            "messages": {"system": "Pirate", "shots": 2},
            "decoding": {"guided_choice": ["yes"], "user": "jane", "logit_bias": {"4821": 1}},
            "model": {"id": "/srv/weights", "revision": "main", "weights": "jane/model.safetensors"},
            "runtime": {"host": "gpu7", "server": "gpu7:8000/v1"},
            "changeable": {"model.revision": "someone pushes"},
            "note": "anything",
        }))
        .unwrap();
        let mut manifest = original.clone();
        let Originals { mut wording, local, digests, detail } = manifest.conceal(|| [7; 16]);
        let stored = serde_json::to_string(&manifest).unwrap();
        for text in ["case-one", "Pirate", "yes", "jane", "\"4821", "srv", "gpu7", "pushes", "anything"] {
            assert!(!stored.contains(text), "{text} is in {stored}");
        }
        assert!(stored.contains("arith") && stored.contains("main") && stored.contains("\"shots\":2"), "{stored}");
        assert!(digests.values().all(|digest| !stored.contains(&digest.to_string())));

        let mut compared: Manifest = serde_json::from_str(&stored).unwrap();
        compared.reveal(&BTreeMap::new(), &digests);
        assert_eq!(compared.settings.model["id"].digest(), original.settings.model["id"].digest());
        assert!(compared.settings.runtime["host"].is_withheld());

        let mut manifest: Manifest = serde_json::from_str(&stored).unwrap();
        assert_eq!(manifest.plan.size("t"), Some(1));
        wording.extend(local);
        manifest.reveal(&wording, &digests);
        assert!(manifest.restore_detail(detail.unwrap()));
        assert_eq!(manifest, original);
    }
}
