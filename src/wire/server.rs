//! The HTTP server under the proxy and under playback. It listens on loopback only.

use super::capture::BODY_BYTES_MAX;
use crate::error::{At, Error, Result};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Request, Response, StatusCode};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use tokio::signal::unix::{SignalKind, signal};

pub type Reply = Response<UnsyncBoxBody<Bytes, std::io::Error>>;

pub struct Listener(std::net::TcpListener);

impl Listener {
    /// `address` is `host:port` or a port alone. Port 0 takes any free one.
    pub fn bind(address: &str) -> Result<Self> {
        let full = address.parse::<u16>().map_or(address.into(), |port| format!("127.0.0.1:{port}"));
        let found =
            full.to_socket_addrs().ok().and_then(|mut found| found.next()).filter(|found| found.ip().is_loopback());
        let found = found.ok_or_else(|| {
            Error::input(format!("`{address}` is not a loopback address"))
                .hint("evl serves this machine only; use 127.0.0.1:PORT")
        })?;
        let listener = std::net::TcpListener::bind(found).at(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    pub fn origin(&self) -> Result<String> {
        Ok(self.0.local_addr().map(|address: SocketAddr| format!("http://{address}"))?)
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
            _ = socket.set_nodelay(true);
            let answer = answer.clone();
            let service = hyper::service::service_fn(move |request: Request<Incoming>| {
                let answer = answer.clone();
                async move {
                    let (parts, body) = request.into_parts();
                    if !parts.headers.get("host").and_then(|host| host.to_str().ok()).is_none_or(is_local_name) {
                        return Ok(refusal(StatusCode::FORBIDDEN, "evl answers only to localhost"));
                    }
                    match Limited::new(body, BODY_BYTES_MAX).collect().await {
                        Ok(body) => answer(Request::from_parts(parts, body.to_bytes())).await.ok_or("cut"),
                        Err(_) => Ok(refusal(
                            StatusCode::PAYLOAD_TOO_LARGE,
                            "the request was cut off, or is larger than evl's limit of 128 MiB",
                        )),
                    }
                }
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(hyper_util::rt::TokioIo::new(socket), service),
            );
        }
    }
}

/// A web page can reach loopback under a name of its own, and must not be answered.
fn is_local_name(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

pub fn whole(bytes: Bytes) -> UnsyncBoxBody<Bytes, std::io::Error> {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// A body of chunks. A None cuts the connection, once what came before it has been sent.
pub fn streamed(chunks: impl Stream<Item = Option<Bytes>> + Send + 'static) -> UnsyncBoxBody<Bytes, std::io::Error> {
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
    reply.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
    if status != StatusCode::BAD_GATEWAY {
        reply.headers_mut().insert("x-should-retry", hyper::header::HeaderValue::from_static("false"));
    }
    reply
}

/// Listens from now on, and resolves at the first interrupt or request to terminate.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
