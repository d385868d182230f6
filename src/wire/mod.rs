//! Model servers: what they say of themselves, a client, a recording proxy, and playback.

mod call_log;
mod capture;
mod casebook;
mod client;
mod join;
mod judges;
mod peers;
mod playback;
mod probe;
mod proxy;
mod recorded;
mod redaction;
mod server;
mod upstream;

pub use call_log::CallLog;
pub use capture::{Captured, item};
pub use casebook::Casebook;
pub use client::Client;
pub use join::Joined;
pub use playback::Playback;
pub use probe::Probe;
pub use proxy::{Keep, Proxy};
pub use server::{Listener, stop_signal};
pub use upstream::{Upstream, Variables};
