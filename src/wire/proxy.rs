//! The recording proxy. It forwards bytes unchanged and at once, but holds back an answer's end until it is on disk.

use super::Upstream;
use super::answer::{holds_end_of_stream, is_stream_type};
use super::capture::{BODY_BYTES_MAX, Capture, Captured};
use super::server::{Reply, refusal, streamed, whole};
use crate::evidence::Ending;
use bytes::Bytes;
use hyper::header::HeaderValue;
use hyper::{HeaderMap, Request, StatusCode};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot, watch};

/// Stores an exchange, and answers once it is durable. Dropping the sender means that it could not be stored.
pub type Keep = Box<dyn Fn(Captured) -> oneshot::Receiver<()> + Send + Sync>;

/// An answer of known length up to this size is not worth sending in pieces.
const BUFFERED_BYTES_MAX: u64 = 256 << 10;
/// How long a server may leave a stream open after its last event.
const END_GRACE: Duration = Duration::from_secs(2);
const NOT_KEPT: &str = "evl could not write this call to the ledger, so its answer is withheld";

pub struct Proxy {
    upstream: Upstream,
    keep: Keep,
    in_flight: AtomicU32,
    is_stopping: watch::Sender<bool>,
    /// The first credentials that the upstream accepted, in memory only, for the probe after the run.
    pub credentials: OnceLock<HeaderMap>,
}

impl Proxy {
    pub fn new(upstream: Upstream, keep: Keep) -> Arc<Self> {
        Arc::new(Self {
            upstream,
            keep,
            in_flight: AtomicU32::new(0),
            is_stopping: watch::Sender::new(false),
            credentials: OnceLock::new(),
        })
    }

    pub async fn answer(self: Arc<Self>, request: Request<Bytes>) -> Option<Reply> {
        let (client, reply) = oneshot::channel();
        let in_flight = self.in_flight.fetch_add(1, SeqCst) + 1;
        // A task of its own, so that the attempt is recorded even if the client goes away.
        tokio::spawn(async move {
            self.exchange(request, in_flight, client).await;
            self.in_flight.fetch_sub(1, SeqCst);
        });
        reply.await.ok()
    }

    /// Gives the calls under way a moment, then cuts them short, and returns once all are recorded.
    pub async fn drain(&self) {
        for waited in 0.. {
            if self.in_flight.load(SeqCst) == 0 || waited == 200 {
                self.is_stopping.send_replace(true);
            }
            if self.in_flight.load(SeqCst) == 0 {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn stopped(&self) {
        _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    async fn is_kept(&self, capture: Capture, ending: Ending) -> bool {
        (self.keep)(capture.finish(ending)).await.is_ok()
    }

    async fn exchange(&self, request: Request<Bytes>, in_flight: u32, mut client: oneshot::Sender<Reply>) {
        if *self.is_stopping.borrow() {
            return drop(client.send(refusal(StatusCode::SERVICE_UNAVAILABLE, "evl is no longer recording")));
        }
        let (parts, body) = request.into_parts();
        let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut headers = end_to_end(&parts.headers);
        headers.remove("host");
        headers.insert("accept-encoding", HeaderValue::from_static("identity"));
        let sent = self
            .upstream
            .http
            .request(parts.method.clone(), self.upstream.at(path))
            .headers(headers)
            .body(body.clone())
            .send();
        let mut capture = Capture::new(parts.method.as_str(), path, parts.headers, body, in_flight);
        let answer = tokio::select! {
            answer = sent => answer.map_err(|_| Ending::Cut),
            () = client.closed() => Err(Ending::Aborted),
            () = self.stopped() => Err(Ending::Aborted),
        };
        let mut answer = match answer {
            Ok(answer) => answer,
            Err(ending) => {
                let message =
                    if self.is_kept(capture, ending).await { "evl got no answer from the upstream" } else { NOT_KEPT };
                return drop(client.send(refusal(StatusCode::BAD_GATEWAY, message)));
            }
        };
        if answer.status().is_success() {
            self.credentials.get_or_init(|| credentials(&capture.request_headers));
        }
        (capture.status, capture.response_headers) = (Some(answer.status().as_u16()), answer.headers().clone());
        let (status, headers) = (answer.status(), end_to_end(answer.headers()));
        let reply = |body| {
            let mut reply = Reply::new(body);
            (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
            reply
        };
        let is_stream =
            answer.headers().get("content-type").and_then(|kind| kind.to_str().ok()).is_some_and(is_stream_type);
        if answer.content_length().is_some_and(|length| length == 0 || (length <= BUFFERED_BYTES_MAX && !is_stream)) {
            let ending = self.read(&mut answer, &mut capture.response, client.closed(), |_| false).await;
            let body = Bytes::copy_from_slice(&capture.response);
            return drop(client.send(match (self.is_kept(capture, ending).await, ending) {
                (false, _) => refusal(StatusCode::INSUFFICIENT_STORAGE, NOT_KEPT),
                (true, Ending::Complete) => reply(whole(body)),
                (true, _) => reply(streamed(futures_util::stream::iter([Some(body), None]))),
            }));
        }
        // Unbounded, since the whole answer is held for the record anyway, and a slow client must not stall the server.
        let (chunks, mut receiver) = mpsc::unbounded_channel();
        _ = client.send(reply(streamed(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)))));
        let (length, mut forwarded, mut is_ending) = (answer.content_length(), 0_usize, false);
        let forward = |so_far: &[u8]| {
            is_ending = is_ending
                || length == Some(so_far.len() as u64)
                || (is_stream && holds_end_of_stream(&so_far[forwarded.saturating_sub(64)..]));
            if !is_ending {
                _ = chunks
                    .send(Some(Bytes::copy_from_slice(&so_far[std::mem::replace(&mut forwarded, so_far.len())..])));
            }
            is_ending
        };
        let ending = self.read(&mut answer, &mut capture.response, chunks.closed(), forward).await;
        let end = Bytes::copy_from_slice(&capture.response[forwarded..]);
        let is_kept = self.is_kept(capture, ending).await;
        if is_kept && !end.is_empty() {
            _ = chunks.send(Some(end));
        }
        if !is_kept || ending != Ending::Complete {
            _ = chunks.send(None);
        }
    }

    /// Reads an answer into `body`. `forward` sees all that has come so far, and says whether it looks finished.
    async fn read(
        &self,
        answer: &mut reqwest::Response,
        body: &mut Vec<u8>,
        client_gone: impl Future<Output = ()>,
        mut forward: impl FnMut(&[u8]) -> bool,
    ) -> Ending {
        let (mut client_gone, mut looks_finished) = (std::pin::pin!(client_gone), false);
        loop {
            tokio::select! {
                biased;
                chunk = answer.chunk() => match chunk {
                    Ok(Some(chunk)) if body.len() + chunk.len() <= BODY_BYTES_MAX => body.extend(chunk),
                    Ok(None) => return Ending::Complete,
                    _ => return Ending::Cut,
                },
                () = &mut client_gone => return Ending::Aborted,
                () = self.stopped() => return Ending::Aborted,
                () = async { tokio::time::sleep(END_GRACE).await }, if looks_finished && ends_with_last_event(body) => return Ending::Complete,
            }
            looks_finished = forward(body);
        }
    }
}

/// The mark of an end may come before the rest of its event, so only a whole last event counts.
fn ends_with_last_event(body: &[u8]) -> bool {
    let last = super::answer::payloads(&body[body.len().saturating_sub(1 << 20)..], true)
        .pop()
        .map(|place| &body[body.len().saturating_sub(1 << 20)..][place]);
    last.is_some_and(|last| {
        let event = crate::evidence::json::value(last).unwrap_or_default();
        last == b"[DONE]" || event["done"] == true || (event["type"].is_string() && holds_end_of_stream(last))
    })
}

/// The headers that are not about one connection.
fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut kept = headers.clone();
    let named = headers
        .get_all("connection")
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|names| names.split(','))
        .map(str::trim);
    for name in named.chain([
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "expect",
    ]) {
        kept.remove(name);
    }
    kept
}

fn credentials(headers: &HeaderMap) -> HeaderMap {
    let names = ["authorization", "x-api-key", "api-key", "x-goog-api-key", "anthropic-version"];
    headers
        .iter()
        .filter(|(name, _)| names.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
