//! Bundles, reports and time-stamps, as publishers and reviewers use them.
