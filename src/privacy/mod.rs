//! What may be stored, and in what form: policies, secret removal, masking and encryption.

mod echoes;
mod mask;
mod needle;
mod policy;
mod seal;
mod secrets;
mod spellings;
mod spread;
mod vocabulary;

pub use echoes::Echoes;
pub use mask::{Mask, Repeats};
pub use needle::Needle;
pub use policy::{Policy, Rule, SHIPPED};
pub use seal::{DataKey, Identities, generate_identity, require_recipient};
pub use secrets::{REDACTED, Scope, is_credential_name, locate, scrub, scrub_str};
pub use spread::{joined_texts, merged, remove_spread};

/// The variables that hold the keys to the ledger. No program that `evl` starts has any use for them.
pub const KEY_VARIABLES: [&str; 2] = ["EVL_SIGNING_KEY", "EVL_AGE_IDENTITY"];
