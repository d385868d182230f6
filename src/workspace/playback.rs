//! `playback`: a run's answers, served offline.

use super::{Listening, ServeOptions, Workspace};
use crate::error::Result;
use crate::replay;
use crate::wire::Playback;
use schemars::JsonSchema;
use serde::Serialize;
use std::sync::Arc;

/// The result of playing a run back.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct PlayedBack {
    /// How many requests got their recorded answer.
    pub served: u64,
    /// What was said to each request that had no recording.
    pub misses: Vec<String>,
    /// The harness's exit status.
    pub status: Option<u8>,
}

impl Workspace {
    /// Serves a run's answers on loopback until the harness ends. It never calls a live server.
    ///
    /// `on_ready` is called once the server listens, before the harness starts.
    pub fn playback(&self, run: &str, options: &ServeOptions, on_ready: impl FnOnce(&Listening)) -> Result<PlayedBack> {
        let session = self.session();
        let playback = Arc::new(Playback::load(session.resolve(run)?.source())?);
        let listener = options.bind()?;
        let origin = listener.origin()?;
        let harness = options.harness(format!("{origin}{}", playback.path), playback.variables(&origin));
        let listening = Listening { run: run.into(), url: harness.url.clone() };
        let status = replay::serve(&playback, listener, &harness, || on_ready(&listening))?;
        Ok(PlayedBack { served: playback.served(), misses: playback.misses(), status })
    }
}
