//! Runs a user's harness, unchanged, against a server of ours.

use crate::error::{At, Error, Result};
use crate::wire::{Listener, Playback, Variables, stop_signal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;
use tokio::process::{Child, Command};

/// How long an interrupted harness gets to write its log.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// A command, and what points it at our server. With no command, the server runs until it is stopped.
pub struct Harness {
    pub command: Vec<String>,
    /// What `{url}` stands for.
    pub url: String,
    pub variables: Variables,
    /// Standard output is taken, so the harness's own goes to standard error.
    pub keeps_stdout_clear: bool,
}

impl Harness {
    /// Refuses a program that is not there or cannot be run, before anything is recorded in its name.
    pub fn require_program(&self) -> Result<()> {
        let Some(program) = self.command.first() else { return Ok(()) };
        let problem = match which::which(program) {
            // Without a PATH the system searches folders of its own choice, so only starting the program can tell.
            Ok(_) | Err(which::Error::CannotGetCurrentDirAndPathListEmpty) => return Ok(()),
            Err(_) if program.contains('/') => "is no executable file",
            Err(_) => "is no program on the PATH",
        };
        Err(Error::input(format!("`{program}` {problem}, so nothing was recorded")).hint("check the command after --"))
    }

    /// Waits for the command's exit status, or for a signal. `ready` is called once a signal can be caught.
    pub async fn run(&self, ready: impl FnOnce()) -> Result<Option<u8>> {
        let stopped = stop_signal()?;
        ready();
        let Some((program, arguments)) = self.command.split_first() else {
            stopped.await;
            return Ok(None);
        };
        let mut command = Command::new(program);
        command.args(arguments.iter().map(|argument| argument.replace("{url}", &self.url)));
        command.envs(self.variables.iter().cloned());
        command.kill_on_drop(true);
        for variable in crate::privacy::KEY_VARIABLES {
            command.env_remove(variable);
        }
        if self.keeps_stdout_clear {
            command.stdout(std::io::stderr());
        }
        let mut child = command.spawn().at(program)?;
        let status = tokio::select! {
            status = child.wait() => status?,
            () = stopped => wait_or_kill(&mut child).await?,
        };
        // As a shell reports a death by signal.
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(Some(code.unwrap_or(1) as u8))
    }
}

/// An interrupt from the terminal reaches the harness too, so it is first left to end by itself.
async fn wait_or_kill(child: &mut Child) -> std::io::Result<ExitStatus> {
    if let Ok(status) = tokio::time::timeout(STOP_GRACE, child.wait()).await {
        return status;
    }
    child.kill().await?;
    child.wait().await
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
