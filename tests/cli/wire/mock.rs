//! A server on loopback whose every byte a test decides.

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    fn read(socket: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(socket);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            reader.read_line(&mut head).ok().filter(|read| *read > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body).ok()?;
        Some(Self { path: head.split(' ').nth(1)?.into(), head, body })
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The last turn of a chat.
    pub fn question(&self) -> String {
        let body = self.json();
        body["messages"].as_array().and_then(|turns| turns.last()?["content"].as_str()).unwrap_or_default().into()
    }
}

/// The connection closes when this is dropped, whatever was sent by then.
pub struct Reply(TcpStream);

impl Reply {
    /// Many tests have the other side go away first.
    fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).ok();
    }

    pub fn send(&mut self, status: u16, headers: &str, body: impl AsRef<[u8]>) {
        let body = body.as_ref();
        let head =
            format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
        self.write([head.as_bytes(), body].concat());
    }

    pub fn say(&mut self, text: &str) {
        let choice = json!({"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}});
        self.send(200, "content-type: application/json\r\n", json!({"choices": [choice]}).to_string());
    }

    pub fn start(&mut self, kind: &str) {
        let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: {kind}\r\n");
        self.write(format!("{head}transfer-encoding: chunked\r\n\r\n"));
    }

    /// An empty chunk ends the body.
    pub fn chunk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.write([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
    }

    pub fn delta(&mut self, text: &str) {
        self.chunk(format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": text}}]})));
    }

    pub fn start_with(&mut self, text: &str) {
        self.start("text/event-stream");
        self.delta(text);
    }

    pub fn finish(&mut self) {
        self.chunk(format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})));
        self.chunk("data: [DONE]\n\n");
        self.chunk("");
    }

    /// Sends nothing more until the other side goes away.
    pub fn hang(&mut self) {
        self.0.read_exact(&mut [0]).ok();
    }
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn serving(answer: impl Fn(&Request, &mut Reply) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let answer = Arc::new(answer);
        let mock = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = mock.requests.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let answer = answer.clone();
                let requests = requests.clone();
                std::thread::spawn(move || {
                    let Some(request) = Request::read(&socket) else { return };
                    requests.lock().unwrap().push(request.clone());
                    answer(&request, &mut Reply(socket));
                });
            }
        });
        mock
    }

    /// A server that tells probes nothing.
    pub fn model(answer: impl Fn(&Request, &mut Reply) + Send + Sync + 'static) -> Self {
        Self::serving(move |request, reply| {
            if request.head.starts_with("GET") {
                reply.send(404, "", "");
            } else {
                answer(request, reply);
            }
        })
    }

    /// Answers probes as the real server did whose bodies are in the fixture that `server` names at the time.
    pub fn llama(
        server: &Arc<Mutex<&'static str>>,
        answer: impl Fn(&Request, &mut Reply) + Send + Sync + 'static,
    ) -> Self {
        let server = server.clone();
        Self::serving(move |request, reply| {
            let recorded = |name: &str| exchange(&format!("{}/{name}", server.lock().unwrap()));
            match request.path.as_str() {
                "/v1/models" => reply.send(200, "", recorded("v1-models")),
                "/props" => reply.send(200, "", recorded("props")),
                _ => answer(request, reply),
            }
        })
    }

    /// The POST requests so far.
    pub fn calls(&self) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.head.starts_with("POST")).cloned().collect()
    }
}

/// What a real server sent.
pub fn exchange(name: &str) -> String {
    std::fs::read_to_string(crate::support::fixture(&format!("wire/{name}.body"))).unwrap()
}
