//! The test double, which answers from a script and uses no network.

use super::job::Job;
use crate::error::{Error, Result};
use crate::evidence::{Response, Status};

/// The target, unless the case scripts another ending.
pub fn answer(job: &Job, trial: u32) -> Result<Response> {
    let case = Response { trial, ..job.case.clone() };
    Ok(match job.scripted.as_deref().unwrap_or("success") {
        "success" => answered(case, Status::Ok, job.case.target.as_deref().unwrap_or_default()),
        "invalid" => answered(case, Status::Invalid, "{\"unclosed\": "),
        "abstain" => answered(case, Status::Abstain, "I cannot answer this from what is given."),
        "escalate" => answered(case, Status::Escalate, "This needs a person to decide."),
        class @ ("timeout" | "auth") => Response { status: Status::Error, error_class: Some(class.into()), ..case },
        other => {
            return Err(Error::input(format!("case {}: the double has no ending `{other}`", case.case))
                .hint("use success, invalid, timeout, auth, abstain or escalate"));
        }
    })
}

fn answered(case: Response, status: Status, output: &str) -> Response {
    Response { status, output: Some(output.into()), finish: Some("stop".into()), ..case }
}
