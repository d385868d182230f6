//! A MinIO of the test's own on loopback, and a relay that stands for a faulty path to it.

use crate::support::*;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const ACCESS_KEY: &str = "evl-test";
const SECRET_KEY: &str = "evl-test-secret";

/// Serves one bucket, `team`.
pub struct Minio {
    folder: tempfile::TempDir,
    address: String,
    server: Child,
}

fn serve(folder: &tempfile::TempDir, address: &str) -> Child {
    let mut command = Command::new("minio");
    command.args(["server", "--quiet", "--address", address, "data"]).current_dir(folder).env("HOME", folder.path());
    command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
    command.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")]);
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("minio is on the PATH")
}

impl Minio {
    pub fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let folder = tempfile::tempdir().unwrap();
        let minio = Self { server: serve(&folder, &address), folder, address };
        let began = Instant::now();
        while minio.request("PUT", "team", &[]).is_none() {
            assert!(began.elapsed() < Duration::from_secs(120), "minio did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        minio
    }

    pub fn crash_and_restart(&mut self) {
        self.stop();
        self.server = serve(&self.folder, &self.address);
    }

    fn stop(&mut self) {
        if self.server.kill().is_ok() {
            self.server.wait().expect("minio was started here");
        }
    }

    /// Someone whose ledger is `s3://team/ledger`.
    pub fn user(&self) -> User {
        self.for_user(User::new())
    }

    pub fn for_user(&self, user: User) -> User {
        let url = format!("http://{}", self.address);
        let variables = [
            ("EVL_LEDGER", "s3://team/ledger"),
            ("AWS_ENDPOINT_URL", &url),
            ("AWS_ENDPOINT_URL_S3", &url),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ];
        variables.iter().fold(user, |user, (name, value)| user.with(name, value))
    }

    /// The body of the answer, if the request succeeded.
    pub fn request(&self, method: &str, path: &str, more: &[&str]) -> Option<Vec<u8>> {
        let mut curl = Command::new("curl");
        curl.args(["-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-X", method]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-u", &format!("{ACCESS_KEY}:{SECRET_KEY}")]);
        let output = curl.args(more).arg(format!("http://{}/{path}", self.address)).output().expect("curl");
        output.status.success().then_some(output.stdout)
    }

    pub fn set_versioning(&self, status: &str) {
        let body = format!("<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>");
        self.request("PUT", "team?versioning=", &["-H", "content-type: text/xml", "-d", &body]).unwrap();
    }

    /// Lets requests in unsigned, so that a relay can alter them.
    pub fn open_to_all(&self) {
        let policy = serde_json::json!({"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow", "Principal": "*", "Action": "s3:*",
            "Resource": ["arn:aws:s3:::team", "arn:aws:s3:::team/*"],
        }]});
        self.request("PUT", "team?policy=", &["-H", "content-type: text/json", "-d", &policy.to_string()]).unwrap();
    }

    /// Whether `text` is in any version of any object, as the server's own files show.
    pub fn holds(&self, text: &str) -> bool {
        let mut files = files_under(self.folder.path().join("data/team"));
        // MinIO may leave this copy behind when a client dies in a PUT. It is no object, and no request reaches it.
        files.retain(|file| !file.ends_with("xl.meta.bkp"));
        files.iter().filter_map(|file| std::fs::read(file).ok()).any(|bytes| holds(&bytes, text))
    }

    /// `user` by way of a relay, and all that the server answers there. `meddle` may alter each piece of a request;
    /// if it returns true, the server gets that request and the answer is lost.
    pub fn relay(
        &self,
        user: &User,
        meddle: impl Fn(&mut [u8]) -> bool + Send + Sync + 'static,
    ) -> (User, Arc<Mutex<Vec<u8>>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = self.address.clone();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let meddle = Arc::new(meddle);
        let answers = Arc::<Mutex<Vec<u8>>>::default();
        let all_answers = answers.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(&address).unwrap();
                let is_lost = Arc::new(Mutex::new(false));
                let lose = is_lost.clone();
                let meddle = meddle.clone();
                let answers = answers.clone();
                pump(&client, &server, move |piece| {
                    *lose.lock().unwrap() |= meddle(piece);
                    true
                });
                pump(&server, &client, move |piece| {
                    answers.lock().unwrap().extend_from_slice(piece);
                    !*is_lost.lock().unwrap()
                });
            }
        });
        (user.with("AWS_ENDPOINT_URL", &url).with("AWS_ENDPOINT_URL_S3", &url), all_answers)
    }
}

fn pump(from: &TcpStream, to: &TcpStream, mut passes: impl FnMut(&mut [u8]) -> bool + Send + 'static) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    let mut buffer = vec![0; 1 << 16];
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if !passes(&mut buffer[..count]) || to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        // The other end may have closed it first.
        to.shutdown(Shutdown::Both).ok();
    });
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.stop();
    }
}
