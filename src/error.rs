//! The one error type. It says whose fault a failure is, because that decides the exit status.

use std::fmt::Display;
use std::io;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// A check failed: the evidence is damaged, or the action is not permitted.
    Failed,
    /// Bad usage or bad input.
    Input,
    /// Neither right nor wrong could be established.
    Unestablished,
    /// The disk or the network failed, so a retry may succeed.
    Environment,
}

impl Fault {
    /// The exit status of `evl`.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Input => 2,
            Self::Unestablished => 3,
            Self::Environment => 4,
        }
    }
}

/// What went wrong and, where known, what to do next.
#[derive(Debug, Clone, thiserror::Error, serde::Serialize, schemars::JsonSchema)]
#[error("{message}")]
pub struct Error {
    /// Whose fault it is.
    pub fault: Fault,
    /// The cause, with its file or record.
    pub message: String,
    /// The remedy.
    pub hint: Option<String>,
}

impl Error {
    fn new(fault: Fault, message: impl Display) -> Self {
        Self { fault, message: message.to_string(), hint: None }
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::new(Fault::Failed, message)
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(Fault::Input, message)
    }

    pub(crate) fn unestablished(message: impl Display) -> Self {
        Self::new(Fault::Unestablished, message)
    }

    pub(crate) fn environment(message: impl Display) -> Self {
        Self::new(Fault::Environment, message)
    }

    /// Sets the remedy, unless a closer caller already gave one.
    pub(crate) fn hint(mut self, hint: impl Display) -> Self {
        self.hint.get_or_insert_with(|| hint.to_string());
        self
    }

    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, IsADirectory, NotADirectory, NotFound, UnexpectedEof};
        match error.kind() {
            NotFound | InvalidData | InvalidInput | IsADirectory | NotADirectory | UnexpectedEof => Self::input(error),
            _ => Self::environment(error),
        }
    }
}

/// Names the place at which a result failed.
pub(crate) trait At<T> {
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|error| error.into().at(place))
    }
}
