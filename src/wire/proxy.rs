//! The recording proxy. It forwards bytes unchanged and at once, but holds back an answer's end until it is on disk.

use super::Upstream;
use super::capture::{BODY_BYTES_MAX, Capture, Captured};
use super::server::{Reply, ReplyBody, as_it_ended, refusal, streamed};
use crate::dialect::{self, ends_with_last_event, holds_end_of_stream};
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
/// The mark of a stream's end may begin this far back in the chunks that were already forwarded.
const END_MARK_BYTES_MAX: usize = 64;
/// When the recording stops, the calls under way are looked at this often, and this many times before they are cut.
const DRAIN_STEP: Duration = Duration::from_millis(10);
const DRAIN_STEPS_MAX: u32 = 200;
const HOP_HEADERS: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "expect",
];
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
        for _ in 0..DRAIN_STEPS_MAX {
            if self.in_flight.load(SeqCst) == 0 {
                break;
            }
            tokio::time::sleep(DRAIN_STEP).await;
        }
        self.is_stopping.send_replace(true);
        while self.in_flight.load(SeqCst) > 0 {
            tokio::time::sleep(DRAIN_STEP).await;
        }
    }

    async fn stopped(&self) {
        // The wait fails only once the sender is gone, and the sender is our own.
        self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await.ok();
    }

    /// Stores the exchange, and returns whether it is durable.
    async fn store(&self, capture: Capture, ending: Ending) -> bool {
        (self.keep)(capture.finish(ending)).await.is_ok()
    }

    async fn exchange(&self, request: Request<Bytes>, in_flight: u32, mut client: oneshot::Sender<Reply>) {
        if *self.is_stopping.borrow() {
            tell(client, refusal(StatusCode::SERVICE_UNAVAILABLE, "evl is no longer recording"));
            return;
        }
        let (parts, body) = request.into_parts();
        let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut headers = end_to_end(&parts.headers);
        headers.remove("host");
        headers.insert("accept-encoding", HeaderValue::from_static("identity"));
        let forwarded = self.upstream.http.request(parts.method.clone(), self.upstream.at(path));
        let sent = forwarded.headers(headers).body(body.clone()).send();
        let mut capture = Capture::new(parts.method.as_str(), path, parts.headers, body, in_flight);
        let answer = tokio::select! {
            answer = sent => answer.map_err(|_| Ending::Cut),
            () = client.closed() => Err(Ending::Aborted),
            () = self.stopped() => Err(Ending::Aborted),
        };
        let answer = match answer {
            Ok(answer) => answer,
            Err(ending) => {
                let is_kept = self.store(capture, ending).await;
                let message = if is_kept { "evl got no answer from the upstream" } else { NOT_KEPT };
                tell(client, refusal(StatusCode::BAD_GATEWAY, message));
                return;
            }
        };
        if answer.status().is_success() {
            self.credentials.get_or_init(|| credentials(&capture.request_headers));
        }
        capture.begin_answer(&answer);
        let is_small = |length| length == 0 || (length <= BUFFERED_BYTES_MAX && !capture.is_stream());
        if answer.content_length().is_some_and(is_small) {
            self.relay_whole(answer, capture, client).await;
        } else {
            self.relay_in_pieces(answer, capture, client).await;
        }
    }

    async fn relay_whole(
        &self,
        mut answer: reqwest::Response,
        mut capture: Capture,
        mut client: oneshot::Sender<Reply>,
    ) {
        let ending = self.read(&mut answer, &mut capture.response, client.closed(), |_| false).await;
        let body = Bytes::copy_from_slice(&capture.response);
        if self.store(capture, ending).await {
            tell(client, reply_like(&answer, as_it_ended(body, ending)));
        } else {
            tell(client, refusal(StatusCode::INSUFFICIENT_STORAGE, NOT_KEPT));
        }
    }

    async fn relay_in_pieces(
        &self,
        mut answer: reqwest::Response,
        mut capture: Capture,
        client: oneshot::Sender<Reply>,
    ) {
        // Unbounded, since the whole answer is held for the record anyway, and a slow client must not stall the server.
        let (chunks, mut receiver) = mpsc::unbounded_channel();
        let body = streamed(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)));
        tell(client, reply_like(&answer, body));
        let mut relay = Relay {
            chunks: &chunks,
            length: answer.content_length(),
            is_stream: capture.is_stream(),
            forwarded: 0,
            is_ending: false,
        };
        let ending = self.read(&mut answer, &mut capture.response, chunks.closed(), |body| relay.forward(body)).await;
        let end = Bytes::copy_from_slice(&capture.response[relay.forwarded..]);
        let is_kept = self.store(capture, ending).await;
        if is_kept && !end.is_empty() {
            relay.send(Some(end));
        }
        if !is_kept || ending != Ending::Complete {
            relay.send(None);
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
        let mut client_gone = std::pin::pin!(client_gone);
        let mut looks_finished = false;
        loop {
            let has_last_event = looks_finished && ends_with_last_event(body);
            // The block puts off making a timer until it is polled, which for most chunks is never.
            let grace = async { tokio::time::sleep(END_GRACE).await };
            tokio::select! {
                biased;
                chunk = answer.chunk() => match chunk {
                    Ok(Some(chunk)) if body.len() + chunk.len() <= BODY_BYTES_MAX => body.extend_from_slice(&chunk),
                    Ok(None) => return Ending::Complete,
                    _ => return Ending::Cut,
                },
                () = &mut client_gone => return Ending::Aborted,
                () = self.stopped() => return Ending::Aborted,
                () = grace, if has_last_event => return Ending::Complete,
            }
            looks_finished = forward(body);
        }
    }
}

/// Sends an answer on as it comes, up to the chunk on which a client could take it for finished.
struct Relay<'a> {
    chunks: &'a mpsc::UnboundedSender<Option<Bytes>>,
    /// As the server announced it.
    length: Option<u64>,
    is_stream: bool,
    /// How many bytes the client was sent.
    forwarded: usize,
    is_ending: bool,
}

impl Relay<'_> {
    /// Takes all that has come so far. Returns whether the end has begun, and is being held back.
    fn forward(&mut self, body: &[u8]) -> bool {
        let unsearched = &body[self.forwarded.saturating_sub(END_MARK_BYTES_MAX)..];
        self.is_ending = self.is_ending
            || self.length == Some(body.len() as u64)
            || (self.is_stream && holds_end_of_stream(unsearched));
        if !self.is_ending {
            self.send(Some(Bytes::copy_from_slice(&body[self.forwarded..])));
            self.forwarded = body.len();
        }
        self.is_ending
    }

    /// None cuts the connection. A client that has gone needs neither.
    fn send(&self, chunk: Option<Bytes>) {
        self.chunks.send(chunk).ok();
    }
}

/// A client that has gone needs no reply.
fn tell(client: oneshot::Sender<Reply>, reply: Reply) {
    client.send(reply).ok();
}

/// A reply with the status and the headers of the upstream's answer.
fn reply_like(answer: &reqwest::Response, body: ReplyBody) -> Reply {
    let mut reply = Reply::new(body);
    *reply.status_mut() = answer.status();
    *reply.headers_mut() = end_to_end(answer.headers());
    reply
}

/// The headers that are not about one connection.
fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut kept = headers.clone();
    for names in headers.get_all("connection") {
        for name in names.to_str().unwrap_or_default().split(',') {
            kept.remove(name.trim());
        }
    }
    for name in HOP_HEADERS {
        kept.remove(name);
    }
    kept
}

/// The headers that a server needs before it answers a probe. Azure takes its key in `api-key`.
fn credentials(headers: &HeaderMap) -> HeaderMap {
    let mut names = vec!["api-key"];
    for provider in dialect::providers() {
        names.push(provider.key_header);
        names.extend(provider.required_headers.iter().map(|(name, _)| name));
    }
    let needed = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    needed.map(|(name, value)| (name.clone(), value.clone())).collect()
}
