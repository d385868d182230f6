//! The server that a user named, and the key that goes to it.

use super::Dialect;
use crate::error::{Error, Result};
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use reqwest::Url;

#[derive(Clone)]
pub struct Upstream {
    url: Url,
    pub http: reqwest::Client,
}

/// The provider families, each with its own hosts, key variable and base-URL variables.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    OpenAi,
    Anthropic,
    Gemini,
}

impl Upstream {
    pub fn new(url: &str) -> Result<Self> {
        let parsed = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.has_host());
        let url = parsed.ok_or_else(|| {
            Error::input("the server's address is not an http or https URL")
                .hint("for example: http://127.0.0.1:8080/v1")
        })?;
        // A redirect or a retry would be a call that nobody asked for, and that nobody recorded.
        let builder =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
        let builder = if is_loopback(&url) { builder.no_proxy() } else { builder };
        // Reading the system's certificates takes longer than a small command does.
        let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
        Ok(Self { http: builder.build().map_err(Error::environment)?, url })
    }

    /// The address without credentials, for a manifest or a message.
    pub fn describe(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }

    /// The path and query as the user gave them.
    pub fn path(&self) -> String {
        format!(
            "{}{}",
            self.url.path().trim_end_matches('/'),
            self.url.query().map(|query| format!("?{query}")).unwrap_or_default()
        )
    }

    /// A path on the same host. Nothing in `path` can name another.
    pub fn at(&self, path: &str) -> Url {
        let (mut url, (path, query)) =
            (self.url.clone(), path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query))));
        url.set_path(path);
        url.set_query(query);
        url
    }

    pub fn root(&self) -> String {
        split_path(self.url.path()).0
    }

    pub fn base(&self) -> String {
        split_path(self.url.path()).1
    }

    /// Where a request goes that was first sent, elsewhere, to `recorded`.
    pub fn route(&self, dialect: Dialect, recorded: &str) -> String {
        let path = match dialect {
            Dialect::OllamaChat | Dialect::OllamaGenerate => self.root() + dialect.ending(),
            Dialect::Gemini => self.root() + &recorded[recorded.find("/v1").unwrap_or(0)..],
            _ => self.base() + dialect.ending(),
        };
        self.url
            .query()
            .map_or(path.clone(), |query| format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' }))
    }

    fn family(&self) -> Option<Family> {
        match self.url.host_str()? {
            "api.openai.com" => Some(Family::OpenAi),
            "api.anthropic.com" => Some(Family::Anthropic),
            "generativelanguage.googleapis.com" => Some(Family::Gemini),
            _ => None,
        }
    }

    /// The variables that point clients at `proxy`. Another provider's calls, with its key, must not come this way.
    pub fn variables(&self, proxy: &str) -> Vec<(&'static str, String)> {
        let mut all = variables(proxy, self.url.path());
        let only = self.family().or((!is_loopback(&self.url)).then_some(if self.describe().contains("anthropic") {
            Family::Anthropic
        } else {
            Family::OpenAi
        }));
        let start = only.map(|family| ["OPENAI", "ANTHROPIC", "GOOGLE"][family as usize]);
        all.retain(|(name, _)| start.is_none_or(|start| name.starts_with(start) || name.starts_with("EVL")));
        all
    }

    /// The key in `variable`. With none named, a provider's usual one goes only to that provider or to this machine.
    pub fn credentials(&self, dialect: Option<Dialect>, variable: Option<&str>) -> Result<HeaderMap> {
        let family = match dialect {
            Some(Dialect::Anthropic) => Family::Anthropic,
            Some(Dialect::Gemini) => Family::Gemini,
            Some(_) => Family::OpenAi,
            None => self.family().unwrap_or(Family::OpenAi),
        };
        let usual = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"][family as usize];
        let key = match variable {
            Some(name) => {
                Some(std::env::var(name).map_err(|_| Error::input("the variable that --key-env names is not set"))?)
            }
            None => std::env::var(usual).ok().filter(|_| is_loopback(&self.url) || self.family() == Some(family)),
        };
        let mut headers = HeaderMap::new();
        if family == Family::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(key) = key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            let (name, prefix) =
                [("authorization", "Bearer "), ("x-api-key", ""), ("x-goog-api-key", "")][family as usize];
            let mut value = HeaderValue::try_from(format!("{prefix}{key}"))
                .map_err(|_| Error::input("the API key holds a character that no header can"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}

/// The base-URL variables of the usual clients, for a server at `origin` whose API lies at or above `path`.
pub fn variables(origin: &str, path: &str) -> Vec<(&'static str, String)> {
    let (root, base) = split_path(path);
    let at = |path: &str| format!("{origin}{path}");
    vec![
        ("OPENAI_BASE_URL", at(&base)),
        ("OPENAI_API_BASE", at(&base)),
        ("ANTHROPIC_BASE_URL", at(&root)),
        ("GOOGLE_GEMINI_BASE_URL", at(&root)),
        ("OLLAMA_HOST", at(&root)),
        ("EVL_URL", at(path.trim_end_matches('/'))),
    ]
}

/// From a path such as `/openai/v1/chat/completions`: the root `/openai`, and the versioned base `/openai/v1`.
fn split_path(path: &str) -> (String, String) {
    let path = path.trim_end_matches('/');
    let base = Dialect::of(path).and_then(|dialect| path.strip_suffix(dialect.ending())).unwrap_or(path);
    let root = base.rsplit_once('/').filter(|(_, last)| last.starts_with("v1")).map_or(base, |(root, _)| root);
    (
        root.into(),
        if base.is_empty() && Dialect::of(path).is_none_or(|dialect| dialect.ending().starts_with("/api")) {
            "/v1"
        } else {
            base
        }
        .into(),
    )
}

fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(|host| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_stays_on_the_named_host_and_under_its_base() {
        for given in ["http://localhost:1", "http://localhost:1/v1/", "http://localhost:1/v1/chat/completions"] {
            let upstream = Upstream::new(given).unwrap();
            assert_eq!(upstream.route(Dialect::Chat, "/elsewhere/chat/completions"), "/v1/chat/completions");
            assert_eq!(upstream.route(Dialect::OllamaChat, "/api/chat"), "/api/chat");
            assert!(
                ["//other/x", "@other/x", "http://other/"]
                    .iter()
                    .all(|path| upstream.at(path).host_str() == Some("localhost"))
            );
        }
    }

    #[test]
    fn another_providers_client_is_not_pointed_at_a_remote_upstream() {
        let names = |url| {
            Upstream::new(url).unwrap().variables("http://proxy").into_iter().map(|(name, _)| name).collect::<Vec<_>>()
        };
        assert_eq!(names("http://gateway.invalid/v1"), ["OPENAI_BASE_URL", "OPENAI_API_BASE", "EVL_URL"]);
        assert_eq!(names("http://localhost:1/v1").len(), 6);
    }
}
