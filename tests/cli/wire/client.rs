//! `evl` serving in the background, and a client that reads its answers byte by byte.

use crate::support::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

/// Only so that a fault fails a test and does not hang it.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Serving {
    child: Child,
    pub address: String,
}

impl Serving {
    pub fn start(user: &User, arguments: &[&str]) -> Self {
        let mut child = user.command(arguments).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| Some(line.split_once(" at http://")?.1.split(['/', ' ']).next()?.into()));
        Self { address: address.expect("it says where it listens"), child }
    }

    pub fn recording(user: &User, upstream: &str, name: &str) -> Self {
        Self::start(user, &["record", "--upstream", upstream, "--name", name])
    }

    pub fn post(&self, path: &str, headers: &str, body: &Value) -> Answer {
        Answer::to(&self.address, path, headers, body).unwrap()
    }

    pub fn ask(&self, question: &str) -> Answer {
        self.post(CHAT, "", &chat(question))
    }

    /// Asks it to stop, and returns its exit status.
    pub fn stop(mut self) -> i32 {
        std::process::Command::new("sh").args(["-c", &format!("kill {}", self.child.id())]).status().unwrap();
        self.child.wait().unwrap().code().unwrap()
    }
}

/// As `kill -9`.
impl Drop for Serving {
    fn drop(&mut self) {
        // It may have ended already.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub const CHAT: &str = "/v1/chat/completions";

pub fn chat(question: &str) -> Value {
    json!({"model": "smol", "temperature": 0, "messages": [{"role": "user", "content": question}]})
}

pub struct Answer {
    socket: TcpStream,
    bytes: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub struct Received {
    pub status: u16,
    pub body: String,
    pub is_whole: bool,
}

impl Answer {
    pub fn to(address: &str, path: &str, headers: &str, body: &Value) -> std::io::Result<Self> {
        let mut socket = TcpStream::connect(address)?;
        let body = body.to_string();
        socket.set_read_timeout(Some(PATIENCE))?;
        let head = format!("POST {path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n{headers}");
        socket.write_all(format!("{head}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        Ok(Self { socket, bytes: Vec::new() })
    }

    /// Reads until `text` has come, and no further.
    #[track_caller]
    pub fn until(mut self, text: &str) -> Self {
        while !self.bytes.ends_with(text.as_bytes()) {
            let mut byte = [0];
            self.socket.read_exact(&mut byte).expect(text);
            self.bytes.extend(byte);
        }
        self
    }

    pub fn rest(mut self) -> Received {
        // A cut connection is an outcome like any other.
        self.socket.read_to_end(&mut self.bytes).ok();
        let text = String::from_utf8(self.bytes).unwrap();
        let (head, mut rest) = text.split_once("\r\n\r\n").unwrap_or_default();
        let status = head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
        if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
            return Received { status, body: rest.into(), is_whole: length.parse() == Ok(rest.len()) };
        }
        let mut body = String::new();
        while let Some((size, after)) = rest.split_once("\r\n") {
            let size = usize::from_str_radix(size, 16).unwrap();
            if size == 0 {
                return Received { status, body, is_whole: true };
            }
            body += after.get(..size).unwrap_or(after);
            rest = after.get(size + 2..).unwrap_or_default();
        }
        Received { status, body, is_whole: false }
    }
}

/// A run's events of one kind.
pub fn events(user: &User, run: &str, kind: &str) -> Vec<Value> {
    let exported = user.run(&["export", run]).stdout;
    exported
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["kind"] == kind)
        .collect()
}

/// One field of each of a run's responses, sorted.
pub fn of_responses(user: &User, run: &str, field: &str) -> Vec<String> {
    let responses = events(user, run, "response");
    let mut values: Vec<_> =
        responses.iter().filter_map(|response| Some(response[field].as_str()?.to_owned())).collect();
    values.sort();
    values
}
