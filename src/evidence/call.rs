//! One HTTP exchange with a model server, as it crossed the wire.

use super::Fields;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One recorded attempt. It names no host, so that it can be published.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// Unique within the run. A response lists the ids of its calls.
    pub id: String,
    #[serde(flatten)]
    pub exchange: Fields,
}
