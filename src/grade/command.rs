//! A grader that is a program. It gets one trial as JSON on standard input, and prints a score.

use crate::error::{At, Error, Result};
use crate::evidence::{Grade, Response, json};
use crate::privacy::scrub_str;
use std::io::Write;
use std::process::{Command, Stdio};

/// Fills in the score and the reason. A program that fails gives no score, never a zero.
pub fn ask_program(command: &[String], response: &Response, mut grade: Grade) -> Result<Grade> {
    let (program, arguments) = command.split_first().ok_or_else(|| Error::input("the grader's command is empty"))?;
    let mut grader = Command::new(program);
    grader.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for variable in crate::privacy::KEY_VARIABLES {
        grader.env_remove(variable);
    }
    let mut child = grader.spawn().at(program)?;
    let stdin = child.stdin.take();
    let mut trial = json::to_vec(response);
    trial.push(b'\n');
    let output = std::thread::scope(|scope| {
        // A program may print before it has read everything, or never read at all.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(&trial)));
        child.wait_with_output()
    })?;
    let printed = json::value(&output.stdout).ok().filter(|_| output.status.success()).unwrap_or_default();
    grade.score = json::number(printed.get("score").unwrap_or(&printed));
    grade.reason = if grade.score.is_some() {
        printed["reason"].as_str().map(scrub_str)
    } else {
        let complaint = String::from_utf8_lossy(&output.stderr);
        Some(scrub_str(&format!("the grader gave no score ({}): {}", output.status, complaint.trim())))
    };
    Ok(grade)
}
