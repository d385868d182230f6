//! The HTTP server under the proxy and under playback. It listens on loopback, and serves only its own user.

use super::capture::BODY_BYTES_MAX;
use super::peers::Peers;
use crate::error::{At, Error, Result};
use crate::evidence::Ending;
use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::collections::HashSet;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Once};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};

const ACCEPTED_TOGETHER_MAX: usize = 1024;
/// How long another user's connection may take up a file handle.
const STRANGERS_PATIENCE: Duration = Duration::from_secs(2);

pub type ReplyBody = UnsyncBoxBody<Bytes, std::io::Error>;
pub type Reply = Response<ReplyBody>;

pub struct Listener {
    socket: std::net::TcpListener,
    peers: Peers,
}

impl Listener {
    /// `address` is `host:port` or a port alone. Port 0 takes any free one.
    pub fn bind(address: &str) -> Result<Self> {
        let full = match address.parse::<u16>() {
            Ok(port) => format!("127.0.0.1:{port}"),
            Err(_) => address.into(),
        };
        let found = full.to_socket_addrs().ok().and_then(|mut found| found.next());
        let Some(found) = found.filter(|found| found.ip().is_loopback()) else {
            return Err(Error::input(format!("`{address}` is not a loopback address"))
                .hint("evl serves this machine only; use 127.0.0.1:PORT"));
        };
        let listener = std::net::TcpListener::bind(found).at(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { socket: listener, peers: Peers::on(found.ip())? })
    }

    pub fn origin(&self) -> Result<String> {
        Ok(format!("http://{}", self.socket.local_addr()?))
    }

    /// Serves until the future is dropped. When `answer` gives None, the connection is cut.
    pub async fn serve<F: Future<Output = Option<Reply>> + Send + 'static>(
        self,
        answer: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(self.socket)?;
        let server = listener.local_addr()?;
        let peers = Arc::new(self.peers);
        let warning = Arc::new(Once::new());
        loop {
            let accepted = accept_waiting(&listener).await;
            let own = own_among(peers.clone(), server, accepted.iter().map(|(_, peer)| *peer).collect()).await;
            for (socket, peer) in accepted {
                if !own.contains(&peer) {
                    tokio::spawn(turn_away(socket, warning.clone()));
                    continue;
                }
                // A socket that refuses this still works, only slower.
                socket.set_nodelay(true).ok();
                let answer = answer.clone();
                let service = service_fn(move |request| handle(request, answer.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        }
    }
}

/// Waits for a connection, and takes those behind it too, so that one listing of the system's sockets serves them all.
async fn accept_waiting(listener: &tokio::net::TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    let Ok(first) = listener.accept().await else {
        // Running out of file handles passes as connections close.
        tokio::time::sleep(Duration::from_millis(10)).await;
        return Vec::new();
    };
    let mut accepted = vec![first];
    while accepted.len() < ACCEPTED_TOGETHER_MAX
        && let Some(Ok(next)) = listener.accept().now_or_never()
    {
        accepted.push(next);
    }
    accepted
}

async fn own_among(peers: Arc<Peers>, server: SocketAddr, asked: Vec<SocketAddr>) -> HashSet<SocketAddr> {
    if peers.is_instant() {
        return peers.own(server, &asked);
    }
    tokio::task::spawn_blocking(move || peers.own(server, &asked)).await.unwrap_or_default()
}

/// Answers one request with a refusal, without reading its body.
async fn turn_away(socket: TcpStream, warning: Arc<Once>) {
    let service = service_fn(|_| {
        warning.call_once(|| tracing::warn!("refused a request that is not known to come from the user who runs evl"));
        let reply = refusal(StatusCode::FORBIDDEN, "evl serves only the user who started it");
        std::future::ready(Ok::<_, Infallible>(reply))
    });
    let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
    // Whether the refusal arrives is no concern of this user's.
    tokio::time::timeout(STRANGERS_PATIENCE, connection).await.ok();
}

/// An error cuts the connection.
async fn handle<F: Future<Output = Option<Reply>>>(
    request: Request<Incoming>,
    answer: impl Fn(Request<Bytes>) -> F,
) -> Result<Reply, &'static str> {
    let (parts, body) = request.into_parts();
    if parts.headers.get("host").is_some_and(|host| !host.to_str().is_ok_and(is_local_name)) {
        return Ok(refusal(StatusCode::FORBIDDEN, "evl answers only to localhost"));
    }
    if is_from_a_page(&parts.headers) {
        return Ok(refusal(StatusCode::FORBIDDEN, "evl does not answer web pages"));
    }
    let Ok(body) = Limited::new(body, BODY_BYTES_MAX).collect().await else {
        let message = "the request was cut off, or is larger than evl's limit of 128 MiB";
        return Ok(refusal(StatusCode::PAYLOAD_TOO_LARGE, message));
    };
    answer(Request::from_parts(parts, body.to_bytes())).await.ok_or("cut")
}

/// The user's own browser runs other people's pages. It marks their requests, and no page can take the marks off.
fn is_from_a_page(headers: &HeaderMap) -> bool {
    headers.contains_key("origin") || headers.get("sec-fetch-site").is_some_and(|site| site != "none")
}

/// A web page can reach loopback under a name of its own, and must not be answered.
fn is_local_name(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// A body that is sent whole if its answer was, and else ends in a cut connection as its answer did.
pub fn as_it_ended(bytes: Bytes, ending: Ending) -> ReplyBody {
    if ending == Ending::Complete { whole(bytes) } else { streamed(futures_util::stream::iter([Some(bytes), None])) }
}

fn whole(bytes: Bytes) -> ReplyBody {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// A body of chunks. A None cuts the connection, once what came before it has been sent.
pub fn streamed(chunks: impl Stream<Item = Option<Bytes>> + Send + 'static) -> ReplyBody {
    let frame = async |chunk: Option<Bytes>| {
        if chunk.is_none() {
            tokio::task::yield_now().await;
        }
        chunk.map(Frame::data).ok_or_else(|| std::io::ErrorKind::ConnectionAborted.into())
    };
    StreamBody::new(chunks.then(frame)).boxed_unsync()
}

/// evl's own error, in the shape that clients know, and marked as not worth a retry.
pub fn refusal(status: StatusCode, message: &str) -> Reply {
    let body = serde_json::json!({"error": {"type": "evl", "message": message}});
    let mut reply = Response::new(whole(body.to_string().into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
    if status != StatusCode::BAD_GATEWAY {
        reply.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    reply
}

/// Listens from now on, and resolves at the first interrupt or request to terminate.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
