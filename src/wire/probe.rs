//! Asks a server what it is. Logs cannot show a model swapped behind its alias, or a changed template; this can.

use super::Upstream;
use crate::evidence::Layer::{self, Decoding, Messages, Model, Runtime, Template};
use crate::evidence::{Manifest, Setting, Settings, json};
use crate::privacy::{Scope, scrub};
use hyper::HeaderMap;
use serde_json::{Value, json};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_BYTES_MAX: usize = 16 << 20;
/// The defaults that change what a model samples.
const DEFAULTS: [(&str, &str); 10] = [
    ("temperature", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("seed", "seed"),
    ("repeat_penalty", "repeat_penalty"),
    ("presence_penalty", "presence_penalty"),
    ("frequency_penalty", "frequency_penalty"),
    ("n_predict", "max_tokens"),
    ("num_predict", "max_tokens"),
];

/// What a server said at one moment. Nulls stand for what it would not say.
#[derive(Default)]
pub struct Probe {
    models: Value,
    llama_props: Value,
    version: Value,
    ollama_tags: Value,
    ollama_show: Value,
}

impl Probe {
    /// With `model`, also asks Ollama about that model.
    pub async fn take(upstream: &Upstream, credentials: &HeaderMap, model: Option<&str>) -> Self {
        let ask = async |path: String, body: Option<Value>| {
            let request = match body {
                Some(body) => upstream.http.post(upstream.at(&path)).body(body.to_string()),
                None => upstream.http.get(upstream.at(&path)),
            };
            let mut answer = request.headers(credentials.clone()).timeout(PATIENCE).send().await.ok()?;
            let (is_success, mut bytes) = (answer.status().is_success(), Vec::new());
            while let Some(chunk) = answer.chunk().await.ok()?.filter(|_| is_success && bytes.len() < ANSWER_BYTES_MAX)
            {
                bytes.extend(chunk);
            }
            Some(json::value(&scrub(&bytes, Scope::Content)).unwrap_or_default())
        };
        // A server that does not answer at all is not asked again.
        let Some(models) = ask(upstream.base() + "/models", None).await else { return Self::default() };
        let get = async |path| ask(upstream.root() + path, None).await.unwrap_or_default();
        let mut probe = Self { models, ..Self::default() };
        match probe.models["data"][0]["owned_by"].as_str() {
            Some("llamacpp") => probe.llama_props = get("/props").await,
            Some("vllm") => probe.version = get("/version").await,
            _ => probe.version = get("/api/version").await,
        }
        if probe.server() == Some("ollama") {
            probe.ollama_tags = get("/api/tags").await;
            if let Some(model) = model {
                probe.ollama_show =
                    ask(upstream.root() + "/api/show", Some(json!({"model": model}))).await.unwrap_or_default();
            }
        }
        probe
    }

    fn server(&self) -> Option<&'static str> {
        match self.models["data"][0]["owned_by"].as_str() {
            Some("llamacpp") => Some("llama.cpp"),
            Some("vllm") => Some("vllm"),
            _ => self.version["version"].is_string().then_some("ollama"),
        }
    }

    /// What the server said of `model`. A default is left out if the requests `sent` that setting themselves.
    pub fn manifest(&self, model: Option<&str>, sent: &dyn Fn(&str) -> bool) -> Manifest {
        let mut settings = Settings::default();
        let is_named = |name: &Value| model.is_some_and(|model| name == model || *name == format!("{model}:latest"));
        let find = |list: &'_ Value, key: &str| {
            list.as_array().and_then(|all| all.iter().find(|entry| is_named(&entry[key]))).cloned()
        };
        // llama-server answers to any name with the one model that it has.
        let listed = find(&self.models["data"], "id")
            .or_else(|| self.models["data"].get(0).filter(|_| self.server() == Some("llama.cpp")).cloned())
            .unwrap_or_default();
        let (props, show, tag) =
            (&self.llama_props, &self.ollama_show, find(&self.ollama_tags["models"], "name").unwrap_or_default());
        let blob = show["modelfile"]
            .as_str()
            .and_then(|file| file.lines().find_map(|line| line.strip_prefix("FROM ")?.split_once("sha256-")));
        let either = |a: &Value, b: &Value| if a.is_null() { b.clone() } else { a.clone() };

        settings.set(Runtime, "server", self.server());
        settings.set_or_unobservable(Runtime, "build", either(&props["build_info"], &self.version["version"]));
        settings.set(Runtime, "slots", props["total_slots"].clone());
        settings.set_or_unobservable(Model, "weights", blob.map(|(_, digest)| format!("sha256:{digest}")));
        settings.set(
            Model,
            "file",
            props["model_path"]
                .as_str()
                .or(listed["root"].as_str())
                .and_then(|path| path.trim_end_matches('/').rsplit('/').next()),
        );
        settings.set(Model, "bytes", listed["meta"]["size"].clone());
        settings.set(
            Model,
            "parameters",
            either(&listed["meta"]["n_params"], &show["model_info"]["general.parameter_count"]),
        );
        settings.set(Model, "quantisation", tag["details"]["quantization_level"].clone());
        settings.set_or_unobservable(Template, "chat_template", either(&props["chat_template"], &show["template"]));
        settings.set(Template, "server_bos_token", props["bos_token"].clone());
        settings.set(Template, "server_eos_token", props["eos_token"].clone());
        settings.set(Messages, "server_system", show.is_object().then(|| show["system"].as_str().unwrap_or_default()));
        settings.set(
            Decoding,
            "context_length",
            either(&props["default_generation_settings"]["n_ctx"], &listed["max_model_len"]),
        );
        let parameters =
            show["parameters"].as_str().unwrap_or_default().lines().filter_map(|line| line.split_once(' '));
        let parameters: Value =
            parameters.map(|(name, value)| (name, json::value(value.as_bytes()).unwrap_or_default())).collect();
        for (name, canonical) in
            DEFAULTS.iter().chain(&[("num_ctx", "context_length")]).filter(|(_, canonical)| !sent(canonical))
        {
            let unset = if show.is_object() && *name != "n_predict" { json!("unset") } else { Value::Null };
            settings.set(
                Decoding,
                format!("default.{canonical}"),
                either(&props["default_generation_settings"]["params"][name], &either(&parameters[name], &unset)),
            );
        }

        let mut manifest = Manifest { settings, ..Manifest::default() };
        for layer in Layer::ALL {
            let paths: Vec<_> = manifest.settings.layer(layer).keys().map(|field| format!("{layer}.{field}")).collect();
            // A template and its defaults come with a model that is asked for by another name.
            paths
                .iter()
                .filter(|_| !matches!(layer, Model | Runtime))
                .for_each(|path| manifest.add_follows(path, &["model.id"]));
            manifest.sometimes_recorded.extend(paths);
        }
        manifest.changeable.extend(
            manifest
                .settings
                .model
                .contains_key("file")
                .then(|| ("model.file".into(), "the file is replaced under its name".into())),
        );
        manifest
    }

    /// Whether the server had become something else by the time of `later`.
    pub fn differences(&self, later: &Self, model: Option<&str>) -> Vec<String> {
        let [mut before, after] = [self, later].map(|probe| probe.manifest(model, &|_| false).settings);
        let mut changed = before.overlay(after);
        let digest = |probe: &Self| {
            probe.ollama_tags["models"]
                .as_array()?
                .iter()
                .find(|tag| model.is_some_and(|model| tag["name"] == model || tag["name"] == format!("{model}:latest")))
                .map(|tag| tag["digest"].clone())
        };
        changed.extend(
            digest(self)
                .zip(digest(later))
                .filter(|(before, after)| before != after)
                .map(|_| "the model's digest".into()),
        );
        changed
    }

    /// Removes from `settings` what an earlier probe put there, since it is not true of another server.
    pub fn forget(settings: &mut Settings) {
        settings.model.retain(|field, _| {
            !["weights", "file", "bytes", "parameters", "quantisation", "loaded_dtype"].contains(&field.as_str())
        });
        settings.model.entry("revision".into()).and_modify(|revision| *revision = Setting::NotObservable.into());
        settings.template.retain(|field, _| !field.starts_with("server_") && field != "chat_template");
        settings.messages.remove("server_system");
        settings.decoding.retain(|field, _| !field.starts_with("default.") && field != "context_length");
        (settings.runtime, settings.circumstances) = Default::default();
    }
}
