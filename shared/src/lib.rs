//! What the agent and the controller agree on. Nothing here talks to a host.

pub mod backup;
pub mod digest;
pub mod finding;
pub mod manual;
pub mod metrics;
pub mod name;
pub mod pki;
pub mod redact;
pub mod secret;
pub mod spec;
pub mod supply;
pub mod version;
pub mod wire;
