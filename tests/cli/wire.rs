//! Recording and playback against a local mock of a model server.
