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
/// The defaults that change what a model samples, each with the name that manifests use for it.
const DEFAULTS: [(&str, &str); 11] = [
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
    ("num_ctx", "context_length"),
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

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Server {
    #[strum(serialize = "llama.cpp")]
    LlamaCpp,
    Vllm,
    Ollama,
}

impl Probe {
    /// With `model`, also asks Ollama about that model.
    pub async fn take(upstream: &Upstream, credentials: &HeaderMap, model: Option<&str>) -> Self {
        let listing = upstream.http.get(upstream.at(&(upstream.base() + "/models")));
        // A server that does not answer at all is not asked again.
        let Some(models) = ask(listing, credentials).await else { return Self::default() };
        let at = |path: &str| upstream.at(&(upstream.root() + path));
        let get = async |path| ask(upstream.http.get(at(path)), credentials).await.unwrap_or_default();
        let mut probe = Self { models, ..Self::default() };
        match probe.server() {
            Some(Server::LlamaCpp) => probe.llama_props = get("/props").await,
            Some(Server::Vllm) => probe.version = get("/version").await,
            // Only its answer to this shows a server to be Ollama.
            Some(Server::Ollama) | None => probe.version = get("/api/version").await,
        }
        if probe.server() == Some(Server::Ollama) {
            probe.ollama_tags = get("/api/tags").await;
            if let Some(model) = model {
                let show = upstream.http.post(at("/api/show")).body(json!({"model": model}).to_string());
                probe.ollama_show = ask(show, credentials).await.unwrap_or_default();
            }
        }
        probe
    }

    fn server(&self) -> Option<Server> {
        match self.models["data"][0]["owned_by"].as_str() {
            Some("llamacpp") => Some(Server::LlamaCpp),
            Some("vllm") => Some(Server::Vllm),
            _ if self.version["version"].is_string() => Some(Server::Ollama),
            _ => None,
        }
    }

    /// The model's entry in the server's list, or null.
    fn listed(&self, model: Option<&str>) -> &Value {
        match entry_of(model, &self.models["data"], "id") {
            Some(entry) => entry,
            // llama-server answers to any name with the one model that it has.
            None if self.server() == Some(Server::LlamaCpp) => &self.models["data"][0],
            None => &Value::Null,
        }
    }

    fn ollama_tag(&self, model: Option<&str>) -> Option<&Value> {
        entry_of(model, &self.ollama_tags["models"], "name")
    }

    /// What the server said of `model`. A default is left out if the requests sent that setting themselves.
    pub fn manifest(&self, model: Option<&str>, is_sent: &dyn Fn(&str) -> bool) -> Manifest {
        let mut manifest = Manifest { settings: self.settings(model), ..Manifest::default() };
        self.add_defaults(&mut manifest.settings, is_sent);
        for layer in Layer::ALL {
            let paths: Vec<_> = manifest.settings.layer(layer).keys().map(|field| format!("{layer}.{field}")).collect();
            // A template and its defaults come with a model that is asked for by another name.
            if !matches!(layer, Model | Runtime) {
                for path in &paths {
                    manifest.add_follows(path, &["model.id"]);
                }
            }
            manifest.sometimes_recorded.extend(paths);
        }
        if manifest.settings.model.contains_key("file") {
            manifest.changeable.insert("model.file".into(), "the file is replaced under its name".into());
        }
        manifest
    }

    fn settings(&self, model: Option<&str>) -> Settings {
        let listed = self.listed(model);
        let props = &self.llama_props;
        let show = &self.ollama_show;
        let mut settings = Settings::default();

        settings.set(Runtime, "server", self.server().map(<&str>::from));
        settings.set_or_unobservable(Runtime, "build", either(&props["build_info"], &self.version["version"]));
        settings.set(Runtime, "slots", props["total_slots"].clone());

        let path = props["model_path"].as_str().or(listed["root"].as_str());
        let parameters = either(&listed["meta"]["n_params"], &show["model_info"]["general.parameter_count"]);
        settings.set_or_unobservable(Model, "weights", show["modelfile"].as_str().and_then(weights_digest));
        settings.set(Model, "file", path.and_then(|path| path.trim_end_matches('/').rsplit('/').next()));
        settings.set(Model, "bytes", listed["meta"]["size"].clone());
        settings.set(Model, "parameters", parameters);
        if let Some(tag) = self.ollama_tag(model) {
            settings.set(Model, "quantisation", tag["details"]["quantization_level"].clone());
        }

        settings.set_or_unobservable(Template, "chat_template", either(&props["chat_template"], &show["template"]));
        settings.set(Template, "server_bos_token", props["bos_token"].clone());
        settings.set(Template, "server_eos_token", props["eos_token"].clone());
        if show.is_object() {
            settings.set(Messages, "server_system", show["system"].as_str().unwrap_or_default());
        }
        let context_length = either(&props["default_generation_settings"]["n_ctx"], &listed["max_model_len"]);
        settings.set(Decoding, "context_length", context_length);
        settings
    }

    fn add_defaults(&self, settings: &mut Settings, is_sent: &dyn Fn(&str) -> bool) {
        let llama = &self.llama_props["default_generation_settings"]["params"];
        let mut ollama = json!({});
        for line in self.ollama_show["parameters"].as_str().unwrap_or_default().lines() {
            if let Some((name, value)) = line.split_once(' ') {
                ollama[name] = json::value(value.as_bytes()).unwrap_or_default();
            }
        }
        for (name, canonical) in DEFAULTS {
            if is_sent(canonical) {
                continue;
            }
            let mut value = either(&llama[name], &ollama[name]);
            // Ollama lists only what a model sets, and `n_predict` is llama.cpp's name.
            if value.is_null() && self.ollama_show.is_object() && name != "n_predict" {
                value = "unset".into();
            }
            settings.set(Decoding, format!("default.{canonical}"), value);
        }
    }

    /// What had become of the server by the time of `later`.
    pub fn differences(&self, later: &Self, model: Option<&str>) -> Vec<String> {
        let mut settings = self.manifest(model, &|_| false).settings;
        let mut changed = settings.overlay(later.manifest(model, &|_| false).settings);
        if let Some(before) = self.ollama_tag(model)
            && let Some(after) = later.ollama_tag(model)
            && before["digest"] != after["digest"]
        {
            changed.push("the model's digest".into());
        }
        changed
    }

    /// Removes from `settings` what an earlier probe put there, since it is not true of another server.
    pub fn forget(settings: &mut Settings) {
        for field in ["weights", "file", "bytes", "parameters", "quantisation", "loaded_dtype"] {
            settings.model.remove(field);
        }
        if let Some(revision) = settings.model.get_mut("revision") {
            *revision = Setting::NotObservable;
        }
        settings.template.retain(|field, _| !field.starts_with("server_") && field != "chat_template");
        settings.messages.remove("server_system");
        settings.decoding.retain(|field, _| !field.starts_with("default.") && field != "context_length");
        settings.runtime.clear();
        settings.circumstances.clear();
    }
}

/// None if the server did not answer, and null if it refused or its answer is no JSON.
async fn ask(request: reqwest::RequestBuilder, credentials: &HeaderMap) -> Option<Value> {
    let mut answer = request.headers(credentials.clone()).timeout(PATIENCE).send().await.ok()?;
    let mut bytes = Vec::new();
    while let Some(chunk) = answer.chunk().await.ok()? {
        if !answer.status().is_success() || bytes.len() >= ANSWER_BYTES_MAX {
            break;
        }
        bytes.extend_from_slice(&chunk);
    }
    Some(json::value(&scrub(&bytes, Scope::Content)).unwrap_or_default())
}

/// The entry of `list` whose `key` names the model, with or without Ollama's default tag.
fn entry_of<'a>(model: Option<&str>, list: &'a Value, key: &str) -> Option<&'a Value> {
    let model = model?;
    let tagged = format!("{model}:latest");
    list.as_array()?.iter().find(|entry| entry[key] == model || entry[key] == tagged)
}

/// Ollama names the file of a model's weights after their digest.
fn weights_digest(modelfile: &str) -> Option<String> {
    let (_, digest) = modelfile.lines().find_map(|line| line.strip_prefix("FROM ")?.split_once("sha256-"))?;
    Some(format!("sha256:{digest}"))
}

fn either(first: &Value, second: &Value) -> Value {
    if first.is_null() { second.clone() } else { first.clone() }
}
