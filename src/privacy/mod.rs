//! What may be stored, and in what form: policies, secret removal, masking and encryption.

mod mask;
mod policy;
mod seal;
mod secrets;

pub use mask::Mask;
pub use policy::{Policy, Rule, SHIPPED};
pub use seal::{DataKey, Identities, generate_identity, require_recipient};
pub use secrets::{REDACTED, Scope, is_credential_name, locate, scrub, scrub_str};

/// The variables that hold the keys to the ledger. No program that `evl` starts has any use for them.
pub const KEY_VARIABLES: [&str; 2] = ["EVL_SIGNING_KEY", "EVL_AGE_IDENTITY"];
