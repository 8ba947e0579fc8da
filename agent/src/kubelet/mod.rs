//! The kubelet's settings, credentials and unit.

pub mod credentials;
mod drop_in;
pub mod files;
pub mod unit;
