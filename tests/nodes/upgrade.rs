//! An upgrade from an earlier release.
