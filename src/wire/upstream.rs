//! The server that a user named, and the key that goes to it.

use crate::dialect::{self, Dialect, Mount, OPENAI, Provider};
use crate::error::{Error, Result};
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use reqwest::Url;

/// The variable that holds a server's address just as the user gave it, whatever the provider.
const OWN_VARIABLE: &str = "EVL_URL";

/// Environment variables, each with its value.
pub type Variables = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Upstream {
    url: Url,
    pub http: reqwest::Client,
}

impl Upstream {
    pub fn new(url: &str) -> Result<Self> {
        let parsed = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.has_host());
        let Some(url) = parsed else {
            return Err(Error::input("the server's address is not an http or https URL")
                .hint("for example: http://127.0.0.1:8080/v1"));
        };
        // A redirect or a retry would be a call that nobody asked for, and that nobody recorded.
        let mut builder =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
        if is_loopback(&url) {
            builder = builder.no_proxy();
        }
        // Reading the system's certificates takes longer than a small command does.
        if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(Self { http: builder.build().map_err(Error::environment)?, url })
    }

    /// The address without credentials, for a manifest or a message.
    pub fn describe(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }

    /// The path and query as the user gave them.
    pub fn path(&self) -> String {
        self.with_query(self.url.path().trim_end_matches('/').into())
    }

    /// A path on the same host. Nothing in `path` can name another.
    pub fn at(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        let split = path.split_once('?');
        url.set_path(split.map_or(path, |(path, _)| path));
        url.set_query(split.map(|(_, query)| query));
        url
    }

    pub fn root(&self) -> String {
        root_of(self.url.path()).into()
    }

    pub fn base(&self) -> String {
        base_of(self.url.path()).into()
    }

    /// Where a request goes that was first sent, elsewhere, to `recorded`.
    pub fn route(&self, dialect: &Dialect, recorded: &str) -> String {
        self.with_query(match dialect.mount {
            Mount::Base => self.base() + dialect.ending(),
            Mount::Root => self.root() + dialect.ending(),
            Mount::Recorded => self.root() + &recorded[recorded.find("/v1").unwrap_or(0)..],
        })
    }

    fn with_query(&self, path: String) -> String {
        match self.url.query() {
            Some(query) if path.contains('?') => format!("{path}&{query}"),
            Some(query) => format!("{path}?{query}"),
            None => path,
        }
    }

    /// The provider whose own host this is.
    fn owner(&self) -> Option<&'static Provider> {
        let host = self.url.host_str()?;
        dialect::providers().iter().copied().find(|provider| provider.host == Some(host))
    }

    /// The provider whose API a remote server is taken to speak.
    fn remote_provider(&self) -> &'static Provider {
        let address = self.describe();
        let is_named = |provider: &&Provider| provider.gateway_word.is_some_and(|word| address.contains(word));
        self.owner().or_else(|| dialect::providers().iter().copied().find(is_named)).unwrap_or(&OPENAI)
    }

    /// The variables that point clients at `proxy`. Another provider's calls, with its key, must not come this way.
    pub fn variables(&self, proxy: &str) -> Variables {
        if is_loopback(&self.url) {
            variables(dialect::providers(), proxy, self.url.path())
        } else {
            variables(&[self.remote_provider()], proxy, self.url.path())
        }
    }

    /// The key in `variable`. With none named, a provider's usual one goes only to that provider or to this machine.
    pub fn credentials(&self, dialect: Option<&Dialect>, variable: Option<&str>) -> Result<HeaderMap> {
        let provider = dialect.map(|dialect| dialect.provider).or(self.owner()).unwrap_or(&OPENAI);
        let is_own_key = self.owner().is_some_and(|owner| owner.key_variable == provider.key_variable);
        let key = match variable {
            Some(name) => {
                std::env::var(name).map_err(|_| Error::input("the variable that --key-env names is not set"))?
            }
            None if is_own_key || is_loopback(&self.url) => std::env::var(provider.key_variable).unwrap_or_default(),
            None => String::new(),
        };
        let mut headers = HeaderMap::new();
        for (name, value) in provider.required_headers {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        if !key.trim().is_empty() {
            let mut value = HeaderValue::try_from(format!("{}{}", provider.key_prefix, key.trim()))
                .map_err(|_| Error::input("the API key holds a character that no header can"))?;
            value.set_sensitive(true);
            headers.insert(provider.key_header, value);
        }
        Ok(headers)
    }
}

/// The base-URL variables of these providers' clients, for a server at `origin` whose API lies at or above `path`.
pub fn variables(providers: &[&Provider], origin: &str, path: &str) -> Variables {
    let mut variables = Vec::new();
    for provider in providers {
        for name in provider.base_variables {
            variables.push((*name, format!("{origin}{}", base_of(path))));
        }
        for name in provider.root_variables {
            variables.push((*name, format!("{origin}{}", root_of(path))));
        }
    }
    variables.push((OWN_VARIABLE, format!("{origin}{}", path.trim_end_matches('/'))));
    variables
}

/// The versioned base of a path: `/openai/v1` of `/openai/v1/chat/completions`.
fn base_of(path: &str) -> &str {
    let base = without_ending(path);
    let shows_base = Dialect::of(path).is_some_and(|dialect| dialect.mount != Mount::Root);
    if base.is_empty() && !shows_base { "/v1" } else { base }
}

/// The root of a path: `/openai` of `/openai/v1/chat/completions`.
fn root_of(path: &str) -> &str {
    let base = without_ending(path);
    match base.rsplit_once('/') {
        Some((root, version)) if version.starts_with("v1") => root,
        _ => base,
    }
}

fn without_ending(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    Dialect::of(path).and_then(|dialect| path.strip_suffix(dialect.ending())).unwrap_or(path)
}

fn is_loopback(url: &Url) -> bool {
    let Some(host) = url.host_str() else { return false };
    host == "localhost" || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_stays_on_the_named_host_and_under_its_base() {
        for given in ["http://localhost:1", "http://localhost:1/v1/", "http://localhost:1/v1/chat/completions"] {
            let upstream = Upstream::new(given).unwrap();
            assert_eq!(upstream.route(&dialect::CHAT, "/elsewhere/chat/completions"), "/v1/chat/completions");
            assert_eq!(upstream.route(Dialect::of("/api/chat").unwrap(), "/api/chat"), "/api/chat");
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
        assert_eq!(names("http://gateway.invalid/anthropic"), ["ANTHROPIC_BASE_URL", "EVL_URL"]);
        assert_eq!(names("http://localhost:1/v1").len(), 6);
    }
}
