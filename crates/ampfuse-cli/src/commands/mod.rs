//! The commands that do not serve.

pub mod files;
pub mod operate;
