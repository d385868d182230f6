//! Replay, regrade, isolate and the runner.
