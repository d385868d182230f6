//! Sends one request to a model, as often as the server asks it to wait and try again.

use super::capture::{BODY_BYTES_MAX, Capture, Captured};
use super::{Dialect, Upstream};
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

    pub fn credentials(&self, dialect: Option<Dialect>) -> Result<HeaderMap> {
        self.upstream.credentials(dialect, self.key_variable.as_deref())
    }

    /// Every attempt, the last being the one that counts.
    pub async fn ask(&self, dialect: Dialect, recorded_path: &str, body: &Value) -> Result<Vec<Captured>> {
        let (path, mut headers, mut attempts) =
            (self.upstream.route(dialect, recorded_path), self.credentials(Some(dialect))?, Vec::new());
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        for retry in 0..=RETRIES_MAX {
            let mut capture = Capture::new(
                "POST",
                &path,
                headers.clone(),
                json::to_vec(body).into(),
                self.in_flight.fetch_add(1, Relaxed) + 1,
            );
            let ending = tokio::time::timeout(self.timeout, self.attempt(&mut capture))
                .await
                .map_or(Ending::TimedOut, |done| done.unwrap_or(Ending::Cut));
            self.in_flight.fetch_sub(1, Relaxed);
            let is_passing = matches!(capture.status, Some(408 | 429 | 502..=504 | 529))
                && capture.response_headers.get("x-should-retry").is_none_or(|should| should != "false");
            let wait = retry_after(&capture.response_headers).unwrap_or(Duration::from_millis(500 << retry));
            attempts.push(capture.finish(ending));
            if !is_passing || retry == RETRIES_MAX || wait > WAIT_MAX {
                break;
            }
            tokio::time::sleep(wait).await;
        }
        Ok(attempts)
    }

    async fn attempt(&self, capture: &mut Capture) -> reqwest::Result<Ending> {
        let request = self.upstream.http.post(self.upstream.at(&capture.path)).headers(capture.request_headers.clone());
        let mut answer = request.body(capture.request.clone()).send().await?;
        (capture.status, capture.response_headers) = (Some(answer.status().as_u16()), answer.headers().clone());
        while let Some(chunk) = answer.chunk().await? {
            capture.response.extend(chunk);
            if capture.response.len() > BODY_BYTES_MAX {
                return Ok(Ending::Cut);
            }
        }
        Ok(Ending::Complete)
    }
}

/// `retry-after-ms`, or else `retry-after` in seconds or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let until = |date| {
        jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(date)
            .ok()
            .map(|then| (then.as_second() - jiff::Timestamp::now().as_second()) as f64)
    };
    let milliseconds = text("retry-after-ms").and_then(|text| text.parse::<f64>().ok());
    let seconds = milliseconds
        .map(|milliseconds| milliseconds / 1000.0)
        .or_else(|| text("retry-after").and_then(|text| text.parse().ok().or_else(|| until(text))))?;
    Some(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX))
}
