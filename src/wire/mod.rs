//! Model servers: their dialects, what they say of themselves, a recording proxy, and playback.

mod answer;
mod capture;
mod casebook;
mod client;
mod dialect;
mod join;
mod playback;
mod probe;
mod proxy;
mod server;
mod upstream;

pub use capture::Captured;
pub use casebook::Casebook;
pub use client::Client;
pub use dialect::{Dialect, Part};
pub use join::{CallLog, Joined};
pub use playback::Playback;
pub use probe::Probe;
pub use proxy::{Keep, Proxy};
pub use server::{Listener, stop_signal};
pub use upstream::Upstream;
