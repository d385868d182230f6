//! Runs a user's harness, unchanged, against a server of ours.

use crate::error::{At, Error, Result};
use crate::wire::{Listener, Playback, stop_signal};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::Arc;

/// A command, and what points it at our server. With no command, the server runs until it is stopped.
pub struct Harness {
    pub command: Vec<String>,
    /// What `{url}` stands for.
    pub url: String,
    pub variables: Vec<(&'static str, String)>,
    /// Standard output is taken, so the harness's own goes to standard error.
    pub keeps_stdout_clear: bool,
}

impl Harness {
    /// Refuses a program that is not there or cannot be run, before anything is recorded in its name.
    pub fn require_program(&self) -> Result<()> {
        let Some(program) = self.command.first() else { return Ok(()) };
        let can_run =
            |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        let (is_found, problem) = match std::env::var_os("PATH") {
            _ if program.contains('/') => (can_run(Path::new(program)), "is no executable file"),
            Some(folders) => (
                std::env::split_paths(&folders).any(|folder| can_run(&folder.join(program))),
                "is no program on the PATH",
            ),
            None => return Ok(()),
        };
        is_found.then_some(()).ok_or_else(|| {
            Error::input(format!("`{program}` {problem}, so nothing was recorded")).hint("check the command after --")
        })
    }

    /// Waits for the command's exit status, or for a signal. `ready` is called once a signal can be caught.
    pub async fn run(&self, ready: impl FnOnce()) -> Result<Option<u8>> {
        let stopped = stop_signal()?;
        ready();
        let Some((program, arguments)) = self.command.split_first() else {
            stopped.await;
            return Ok(None);
        };
        let mut command = tokio::process::Command::new(program);
        command
            .args(arguments.iter().map(|argument| argument.replace("{url}", &self.url)))
            .envs(self.variables.iter().cloned());
        crate::privacy::KEY_VARIABLES
            .into_iter()
            .fold(&mut command, tokio::process::Command::env_remove)
            .kill_on_drop(true);
        if self.keeps_stdout_clear {
            command.stdout(std::io::stderr());
        }
        let mut child = command.spawn().at(program)?;
        let status = tokio::select! {
            status = child.wait() => status?,
            // An interrupt from the terminal reaches the harness too, which gets time to write its log.
            () = stopped => match tokio::time::timeout(std::time::Duration::from_secs(10), child.wait()).await {
                Ok(status) => status?,
                Err(_) => child.kill().await.and(child.wait().await)?,
            },
        };
        Ok(Some(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    }
}

/// Plays a run back for as long as the harness runs.
pub fn serve(
    playback: &Arc<Playback>,
    listener: Listener,
    harness: &Harness,
    ready: impl FnOnce(),
) -> Result<Option<u8>> {
    let playback = playback.clone();
    super::runtime()?.block_on(async {
        tokio::spawn(listener.serve(move |request| std::future::ready(playback.answer(request))));
        harness.run(ready).await
    })
}
