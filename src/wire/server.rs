//! The HTTP server under the proxy and under playback. It listens on loopback only.

use super::capture::BODY_BYTES_MAX;
use crate::error::{At, Error, Result};
use crate::evidence::Ending;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::HeaderValue;
use hyper::{Request, Response, StatusCode};
use std::net::{IpAddr, ToSocketAddrs};
use tokio::signal::unix::{SignalKind, signal};

pub type ReplyBody = UnsyncBoxBody<Bytes, std::io::Error>;
pub type Reply = Response<ReplyBody>;

pub struct Listener(std::net::TcpListener);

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
        Ok(Self(listener))
    }

    pub fn origin(&self) -> Result<String> {
        Ok(format!("http://{}", self.0.local_addr()?))
    }

    /// Serves until the future is dropped. When `answer` gives None, the connection is cut.
    pub async fn serve<F: Future<Output = Option<Reply>> + Send + 'static>(
        self,
        answer: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(self.0)?;
        loop {
            // Running out of file handles passes as connections close.
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                continue;
            };
            // A socket that refuses this still works, only slower.
            socket.set_nodelay(true).ok();
            let answer = answer.clone();
            let service = hyper::service::service_fn(move |request| handle(request, answer.clone()));
            let socket = hyper_util::rt::TokioIo::new(socket);
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(socket, service));
        }
    }
}

/// An error cuts the connection.
async fn handle<F: Future<Output = Option<Reply>>>(
    request: Request<Incoming>,
    answer: impl Fn(Request<Bytes>) -> F,
) -> Result<Reply, &'static str> {
    let (parts, body) = request.into_parts();
    let host = parts.headers.get("host").and_then(|host| host.to_str().ok());
    if host.is_some_and(|host| !is_local_name(host)) {
        return Ok(refusal(StatusCode::FORBIDDEN, "evl answers only to localhost"));
    }
    let Ok(body) = Limited::new(body, BODY_BYTES_MAX).collect().await else {
        let message = "the request was cut off, or is larger than evl's limit of 128 MiB";
        return Ok(refusal(StatusCode::PAYLOAD_TOO_LARGE, message));
    };
    answer(Request::from_parts(parts, body.to_bytes())).await.ok_or("cut")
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
