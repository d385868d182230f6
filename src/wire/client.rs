//! Sends one request to a model, as often as the server asks it to wait and try again.

use super::Upstream;
use super::capture::{BODY_BYTES_MAX, Capture, Captured};
use crate::dialect::Dialect;
use crate::error::Result;
use crate::evidence::{Ending, json};
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use serde_json::Value;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

const RETRIES_MAX: u32 = 4;
/// A server that asks for a longer wait has refused, as far as one run is concerned.
const WAIT_MAX: Duration = Duration::from_secs(120);

pub struct Client {
    pub upstream: Upstream,
    key_variable: Option<String>,
    timeout: Duration,
    in_flight: AtomicU32,
}

impl Client {
    pub fn new(upstream: Upstream, key_variable: Option<String>, timeout: Duration) -> Result<Self> {
        upstream.credentials(None, key_variable.as_deref())?;
        Ok(Self { upstream, key_variable, timeout, in_flight: AtomicU32::new(0) })
    }

    pub fn credentials(&self, dialect: Option<&Dialect>) -> Result<HeaderMap> {
        self.upstream.credentials(dialect, self.key_variable.as_deref())
    }

    /// Every attempt, the last being the one that counts.
    pub async fn ask(&self, dialect: &Dialect, recorded_path: &str, body: &Value) -> Result<Vec<Captured>> {
        let path = self.upstream.route(dialect, recorded_path);
        let mut headers = self.credentials(Some(dialect))?;
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        let mut attempts = Vec::new();
        for retry in 0..=RETRIES_MAX {
            let in_flight = self.in_flight.fetch_add(1, Relaxed) + 1;
            let mut capture = Capture::new("POST", &path, headers.clone(), json::to_vec(body).into(), in_flight);
            let ending = match tokio::time::timeout(self.timeout, self.attempt(&mut capture)).await {
                Ok(Ok(ending)) => ending,
                Ok(Err(_)) => Ending::Cut,
                Err(_) => Ending::TimedOut,
            };
            self.in_flight.fetch_sub(1, Relaxed);
            let may_retry = may_retry(&capture);
            let wait = retry_after(&capture.response_headers).unwrap_or(Duration::from_millis(500 << retry));
            attempts.push(capture.finish(ending));
            if !may_retry || retry == RETRIES_MAX || wait > WAIT_MAX {
                break;
            }
            tokio::time::sleep(wait).await;
        }
        Ok(attempts)
    }

    async fn attempt(&self, capture: &mut Capture) -> reqwest::Result<Ending> {
        let request = self.upstream.http.post(self.upstream.at(&capture.path)).headers(capture.request_headers.clone());
        let mut answer = request.body(capture.request.clone()).send().await?;
        capture.begin_answer(&answer);
        while let Some(chunk) = answer.chunk().await? {
            capture.response.extend_from_slice(&chunk);
            if capture.response.len() > BODY_BYTES_MAX {
                return Ok(Ending::Cut);
            }
        }
        Ok(Ending::Complete)
    }
}

/// Whether the failure is of a kind that passes, and the server has not said otherwise.
fn may_retry(capture: &Capture) -> bool {
    matches!(capture.status, Some(408 | 429 | 502..=504 | 529))
        && capture.response_headers.get("x-should-retry").is_none_or(|should| should != "false")
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = seconds_to_wait(headers)?;
    Some(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX))
}

/// From `retry-after-ms`, or else from `retry-after` in seconds or as a date.
fn seconds_to_wait(headers: &HeaderMap) -> Option<f64> {
    let text = |name| headers.get(name)?.to_str().ok();
    if let Some(Ok(milliseconds)) = text("retry-after-ms").map(str::parse::<f64>) {
        return Some(milliseconds / 1000.0);
    }
    let text = text("retry-after")?;
    if let Ok(seconds) = text.parse() {
        return Some(seconds);
    }
    let then = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    Some((then.as_second() - jiff::Timestamp::now().as_second()) as f64)
}
