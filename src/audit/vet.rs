//! When a run may be signed as a baseline.

use super::{Check, Code, Finding, check};
use crate::error::{Error, Result};
use crate::evidence::{Disposition, Run};

/// Checks a run, and refuses it unless it may be signed with this disposition and these caveats.
pub fn vet_baseline(run: &Run, disposition: Disposition, caveats: &[String]) -> Result<Check> {
    let name = &run.name;
    if !run.closed {
        return Err(Error::input(format!("run {name} was never closed, so it could still change"))
            .hint("append its close event, or finish its import"));
    }
    let check = check(run);
    if disposition != Disposition::Usable {
        return Ok(check);
    }
    if run.manifest.test_double {
        return Err(Error::failed(format!("run {name} came from a test double, so it is no baseline for a model"))
            .hint("run it against a server, or pass --disposition repair"));
    }
    let open = check.findings.iter().filter(|fault| !caveats.iter().any(|caveat| accepts(caveat, fault)));
    // What no caveat can accept is told first, and what may be no fault at all last.
    match open.min_by_key(|fault| (fault.code != Code::GradeContradicts, fault.code == Code::GradeDisputed)) {
        Some(fault) => Err(refusal(name, fault)),
        None => Ok(check),
    }
}

/// A caveat is written `CLASS: why` or `CODE: why`.
fn accepts(caveat: &str, fault: &Finding) -> bool {
    let Some((start, why)) = caveat.split_once(':') else { return false };
    let names = |name: &str| start.trim().eq_ignore_ascii_case(name) && !why.trim().is_empty();
    match fault.code {
        Code::GradeContradicts => false,
        // It may be a contradiction, so it has to be accepted by name.
        Code::GradeDisputed => names(fault.code.name()),
        _ => names(fault.code.name()) || names(fault.class.name()),
    }
}

fn refusal(run: &str, fault: &Finding) -> Error {
    let problem = format!("run {run} cannot be signed as usable; {} failure: {}", fault.class.name(), fault.message);
    let accept = format!("accept it with --caveat \"{}: WHY IT IS STILL USABLE\"", fault.code.name());
    match fault.code {
        Code::GradeContradicts => {
            Error::failed(problem).hint("no caveat accepts that: regrade it, or pass --disposition repair")
        }
        Code::GradeDisputed => Error::unestablished(problem).hint(format!("{accept}, or pass --disposition repair")),
        _ => Error::failed(problem).hint(format!("{accept}, or pass --disposition repair")),
    }
}
