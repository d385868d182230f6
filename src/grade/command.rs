//! A grader that is a program. It gets one trial as JSON on standard input, and prints a score.

use crate::error::{At, Error, Result};
use crate::evidence::{Response, json};
use crate::privacy::scrub_str;
use std::io::Write;
use std::process::{Command, Stdio};

/// The score and the reason. A program that fails gives no score, never a zero.
pub fn ask(command: &[String], response: &Response) -> Result<(Option<f64>, Option<String>)> {
    let (program, arguments) = command.split_first().ok_or_else(|| Error::input("the grader's command is empty"))?;
    let mut grader = Command::new(program);
    let mut child = crate::privacy::KEY_VARIABLES
        .into_iter()
        .fold(&mut grader, Command::env_remove)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .at(program)?;
    let (stdin, mut trial) = (child.stdin.take(), json::to_vec(response));
    trial.push(b'\n');
    let output = std::thread::scope(|scope| {
        // A program may print before it has read everything, or never read at all.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(&trial)));
        child.wait_with_output()
    })?;
    let printed = json::value(&output.stdout).ok().filter(|_| output.status.success()).unwrap_or_default();
    let score = json::number(printed.get("score").unwrap_or(&printed));
    let failure =
        || format!("the grader gave no score ({}): {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    Ok((
        score,
        if score.is_some() { printed["reason"].as_str().map(Into::into) } else { Some(failure()) }
            .as_deref()
            .map(scrub_str),
    ))
}
