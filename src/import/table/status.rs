//! The words that tables use for how a case ended. One that is not known is refused, never taken for a success.

use crate::error::{Error, Result};
use crate::evidence::Status;

/// `is_marked_wrong` says whether the row has a score below full marks.
pub fn read(written: &str, is_marked_wrong: bool) -> Result<Status> {
    let word = written.trim().to_lowercase().replace([' ', '-'], "_");
    Ok(match word.as_str() {
        "" | "ok" | "success" | "successful" | "succeeded" | "complete" | "completed" | "done" | "finished" => {
            Status::Ok
        }
        "pass" | "passed" | "correct" | "incorrect" | "wrong" | "scored" | "graded" | "200" => Status::Ok,
        // The answer may have failed, or the call. Only a low score shows that there was an answer.
        "fail" | "failed" | "failure" if is_marked_wrong => Status::Ok,
        "fail" | "failed" | "failure" | "error" | "errored" | "exception" | "crash" | "crashed" => Status::Error,
        "timeout" | "timed_out" | "rate_limited" | "cancelled" | "canceled" | "aborted" | "skipped" => Status::Error,
        "invalid" => Status::Invalid,
        "abstain" | "abstained" | "refused" => Status::Abstain,
        "escalate" | "escalated" => Status::Escalate,
        other if other.ends_with("_error") || matches!(other.parse(), Ok(400..600_u16)) => Status::Error,
        _ => {
            let problem = Error::input(format!("the status `{written}` does not say whether the model answered"));
            return Err(problem.hint("write ok, error, invalid, abstain or escalate, or give the column another name"));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_word_is_a_success() {
        for (word, is_marked_wrong, status) in [
            ("OK", false, Some(Status::Ok)),
            ("Timed out", false, Some(Status::Error)),
            ("timeout", true, Some(Status::Error)),
            ("api-error", false, Some(Status::Error)),
            ("503", false, Some(Status::Error)),
            ("FAILED", true, Some(Status::Ok)),
            ("failed", false, Some(Status::Error)),
            ("pending", false, None),
        ] {
            assert_eq!(read(word, is_marked_wrong).ok(), status, "{word}");
        }
    }
}
