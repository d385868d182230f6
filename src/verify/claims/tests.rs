use super::*;

fn proof_with(claims: &[ClaimCode]) -> Checklist {
    let mut checklist = Checklist::new(Subject::Proof, "proof");
    for code in claims {
        checklist.holds(*code, "it holds");
    }
    checklist
}

#[test]
fn a_check_that_was_never_made_is_no_pass() {
    assert_eq!(proof_with(&[]).conclude().status, VerifyStatus::Unestablished);
    assert_eq!(proof_with(&[ClaimCode::Records]).conclude().status, VerifyStatus::Unestablished);
    assert_eq!(proof_with(&[ClaimCode::Records, ClaimCode::Signer]).conclude().status, VerifyStatus::Verified);
}

#[test]
fn the_worst_claim_decides_and_a_failure_proves_nothing() {
    let whole = || proof_with(&[ClaimCode::Records, ClaimCode::Signer]);
    let mut limited = whole();
    limited.limit(ClaimCode::Content, "not given");
    assert_eq!(limited.conclude().status, VerifyStatus::Verified);

    let mut doubtful = whole();
    doubtful.problem(ClaimCode::InLedger, Error::unestablished("cannot tell"));
    assert_eq!(doubtful.conclude().status, VerifyStatus::Unestablished);

    let mut broken = whole();
    broken.problem(ClaimCode::InLedger, Error::unestablished("cannot tell"));
    broken.problem(ClaimCode::Content, Error::failed("changed"));
    let found = broken.conclude();
    assert_eq!((found.status, found.problems[0].fault), (VerifyStatus::Failed, Fault::Failed));
    assert!(found.claims.proved.is_empty());
}
