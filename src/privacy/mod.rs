//! What may be stored, and in what form: policies, secret removal, masking and encryption.

mod mask;
mod policy;
mod seal;
mod secrets;

pub use mask::Mask;
pub use policy::{Policy, Rule, SHIPPED};
pub use seal::{DataKey, Identities, generate_identity, require_recipient};
pub use secrets::{REDACTED, Scope, is_credential_name, locate, scrub, scrub_str};
