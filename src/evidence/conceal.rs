//! Keeps prompts and local detail out of a manifest, so that the manifest can go wherever the scores go.

use super::settings::CIRCUMSTANCES;
use super::{Digest, Layer, Manifest, Setting};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// An address is easy to guess from its digest, and lies outside every identity, so it is concealed with a salt.
const ADDRESSES: [&str; 3] = ["host", "endpoint", "base_url"];

/// The values that were taken out of a manifest, by their digests.
#[derive(Default)]
pub struct Originals {
    pub wording: BTreeMap<Digest, Value>,
    /// Paths, and each address after its salt.
    pub local: BTreeMap<Digest, Value>,
}

impl Manifest {
    /// Replaces wording and local detail by digests. `new_salt` must give fresh random bytes on each call.
    pub(crate) fn conceal(&mut self, new_salt: impl Fn() -> [u8; 16]) -> Originals {
        let mut originals = Originals::default();
        for (layer, field, setting) in self.settings_mut() {
            if layer.is_none() && ADDRESSES.contains(&field) && *setting != Setting::NotObservable {
                let salted = json!([hex::encode(new_salt()), setting]);
                let digest = Digest::of_value(&salted);
                *setting = Setting::Salted(digest);
                originals.local.insert(digest, salted);
                continue;
            }
            let kept_among = if setting.is_local() {
                &mut originals.local
            } else if setting.is_wording(layer) {
                &mut originals.wording
            } else {
                continue;
            };
            if let Some(original) = setting.conceal() {
                kept_among.insert(setting.digest(), original);
            }
        }
        originals
    }

    /// Puts back those concealed values that are among `originals`.
    pub(crate) fn reveal(&mut self, originals: &BTreeMap<Digest, Value>) {
        for (_, _, setting) in self.settings_mut() {
            let original = match setting {
                Setting::Concealed(digest) => originals.get(digest),
                Setting::Salted(digest) => originals.get(digest).and_then(|salted| salted.get(1)),
                _ => None,
            };
            if let Some(original) = original {
                *setting = original.clone().into();
            }
        }
    }

    /// Every setting of the run and of its tasks, with its layer and name. A circumstance has no layer.
    fn settings_mut(&mut self) -> Vec<(Option<Layer>, &str, &mut Setting)> {
        let mut sections = Vec::from(self.settings.sections_mut());
        for task in self.tasks.values_mut() {
            sections.extend(task.settings.sections_mut());
        }
        // Nothing is known about unknown keys, so they get the strictest treatment, that of messages.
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
    fn concealing_hides_text_and_places_but_keeps_digests() {
        let original: Manifest = serde_json::from_value(json!({
            "task": {"planned": {"long name": ["case one"]}},
            "messages": {"system": "Pirate", "shots": 2},
            "model": {"id": "/srv/weights"},
            "runtime": {"host": "gpu7"},
            "note": "anything",
        }))
        .unwrap();
        let mut manifest = original.clone();
        let Originals { mut wording, local } = manifest.conceal(|| [7; 16]);
        assert_eq!((wording.len(), local.len()), (2, 2));
        let stored = serde_json::to_string(&manifest).unwrap();
        assert!(["Pirate", "srv", "gpu7", "anything"].iter().all(|text| !stored.contains(text)), "{stored}");
        assert_eq!(manifest.settings.model["id"].digest(), original.settings.model["id"].digest());

        let mut manifest: Manifest = serde_json::from_str(&stored).unwrap();
        assert_eq!(manifest.plan.size("long name"), Some(1));
        wording.extend(local);
        manifest.reveal(&wording);
        assert_eq!(manifest, original);
    }
}
