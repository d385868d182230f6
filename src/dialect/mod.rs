//! How each provider's API spells requests and answers. A new dialect is one file here and one row of [`ALL`].

mod answer;
mod anthropic;
mod gemini;
mod ollama;
mod openai_chat;
mod openai_responses;
mod request;
mod stream;

pub use answer::{UNREACHABLE, turn_usage};
pub use openai_chat::{CHAT, COMPLETIONS, OPENAI};
pub use request::Part;
pub use stream::{ends_with_last_event, holds_end_of_stream, is_stream_type, payloads};

use crate::evidence::{Response, Usage};
use answer::Answer;
use serde_json::Value;
use std::sync::LazyLock;

/// The first whose ending fits a path is that path's dialect.
static ALL: &[&Dialect] = &[
    &openai_chat::CHAT,
    &openai_chat::COMPLETIONS,
    &openai_responses::RESPONSES,
    &anthropic::MESSAGES,
    &gemini::GENERATE_CONTENT,
    &ollama::CHAT,
    &ollama::GENERATE,
];

/// Gateways and local servers take and send these APIs' keys on each other's paths, so each of them reads them all.
/// A change to this list or to its order changes the settings, and so the identities, of the runs recorded after it.
static MIXED_KEYS: &[&Keys] =
    &[&openai_chat::KEYS, &openai_responses::KEYS, &anthropic::KEYS, &gemini::KEYS, &ollama::KEYS];

/// One API for asking a model.
pub struct Dialect {
    /// How its paths end. The first is the usual one.
    pub endings: &'static [&'static str],
    pub mount: Mount,
    pub provider: &'static Provider,
    model_place: ModelPlace,
    /// Where two of them give the same thing, the earlier counts.
    keys: &'static [&'static Keys],
    /// Fills in the messages or the prompt from a request's body.
    read_messages: fn(&Value, &mut Response),
    /// Takes a whole answer or one event of a stream. Returns whether it had the dialect's shape.
    read_event: fn(&Value, &mut Answer) -> bool,
    /// The members of its usage that count input tokens which its input count leaves out.
    uncounted_input: &'static [&'static str],
    /// A pattern for the bytes on which a client may take a stream for finished. It must need a bare quote or line
    /// end, which a model's text, being a JSON string, cannot hold.
    end_mark: &'static str,
    /// Whether no event can follow this one.
    is_last_event: fn(&Value) -> bool,
}

/// Where a dialect's path lies on a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mount {
    /// Its ending follows the versioned base, such as `/v1`.
    Base,
    /// Its ending follows the server's root.
    Root,
    /// The path names the API's version and the model, so it is sent as recorded, from the version on.
    Recorded,
}

/// Where a request names its model.
#[derive(Clone, Copy)]
enum ModelPlace {
    /// In the body's `model`.
    Body,
    /// In the path, as `/models/NAME:verb`.
    Path,
}

/// Whose API it is, and how a client addresses it.
#[derive(Debug, PartialEq)]
pub struct Provider {
    /// Its own host, the only remote one to which the key in `key_variable` goes unasked.
    pub host: Option<&'static str>,
    /// A word in a gateway's URL that shows that the gateway speaks this provider's API.
    pub gateway_word: Option<&'static str>,
    pub key_variable: &'static str,
    pub key_header: &'static str,
    /// What comes before the key in that header.
    pub key_prefix: &'static str,
    /// Headers without which a request is refused.
    pub required_headers: &'static [(&'static str, &'static str)],
    /// Request headers that change what is answered.
    pub behaviour_headers: &'static [&'static str],
    /// The variables from which its clients take the versioned base, such as `http://host/v1`.
    pub base_variables: &'static [&'static str],
    /// The variables from which its clients take the server's root.
    pub root_variables: &'static [&'static str],
}

/// What the keys of one API's JSON mean. A member of a request that no list names is a decoding setting.
struct Keys {
    /// Members of a request that say what is asked.
    messages: &'static [&'static str],
    /// Members that choose the model.
    model: &'static [&'static str],
    /// Members that change how the answer is delivered or billed, and not the answer.
    transport: &'static [&'static str],
    /// Members that hold decoding settings in an object.
    decoding_groups: &'static [&'static str],
    /// Decoding settings, each with the name that manifests use for it.
    decoding_names: &'static [(&'static str, &'static str)],
    /// Members that, when set, lean on state that the server keeps.
    state: &'static [&'static str],
    /// Keys that do so at any depth.
    nested_state: &'static [&'static str],
    /// The member of an answer that names the model that gave it.
    served_model: &'static str,
    /// The member of an answer that holds its token counts. Without it, they are looked for in the answer itself.
    usage_member: &'static str,
    read_usage: fn(&Value) -> Usage,
    /// Strings that a stream adds to piece by piece, so that a secret may be spread over its events.
    streamed_text: &'static [&'static str],
    /// Keys whose values spell a text out again, token by token.
    tokens: &'static [&'static str],
}

impl Dialect {
    /// None for a path that asks no model anything.
    pub fn of(path: &str) -> Option<&'static Self> {
        let path = path.split('?').next().unwrap_or_default().trim_end_matches('/');
        // OpenAI's threads have `/messages` too, which only store a message.
        if path.contains("/threads/") {
            return None;
        }
        ALL.iter().copied().find(|dialect| dialect.endings.iter().any(|ending| path.ends_with(ending)))
    }

    /// How its path usually ends.
    pub fn ending(&self) -> &'static str {
        self.endings[0]
    }

    /// One of the lists of its keys, over all the APIs whose keys it reads.
    fn listed<T: 'static>(&self, list: fn(&Keys) -> &'static [T]) -> impl Iterator<Item = &'static T> {
        self.keys.iter().flat_map(move |keys| list(keys))
    }
}

impl PartialEq for Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.endings == other.endings
    }
}

/// Each provider, once.
pub fn providers() -> &'static [&'static Provider] {
    static PROVIDERS: LazyLock<Vec<&Provider>> = LazyLock::new(|| distinct(ALL.iter().map(|dialect| dialect.provider)));
    &PROVIDERS
}

/// The request headers that change what is answered, for any provider.
pub fn behaviour_headers() -> impl Iterator<Item = &'static str> {
    providers().iter().flat_map(|provider| provider.behaviour_headers).copied()
}

/// Whether a stream in any dialect adds to the string under `key` piece by piece.
pub fn is_streamed_text(key: &str) -> bool {
    static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| in_any_dialect(|keys| keys.streamed_text));
    KEYS.contains(&key)
}

/// Whether the value under `key`, in any dialect, spells a text out token by token.
pub fn is_tokens(key: &str) -> bool {
    static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| in_any_dialect(|keys| keys.tokens));
    KEYS.contains(&key)
}

fn in_any_dialect(list: fn(&Keys) -> &'static [&'static str]) -> Vec<&'static str> {
    distinct(ALL.iter().flat_map(|dialect| dialect.listed(list)).copied())
}

fn distinct<T: PartialEq>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for one in all {
        if !found.contains(&one) {
            found.push(one);
        }
    }
    found
}

/// The items of a JSON array. Any other value has none.
fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests;
