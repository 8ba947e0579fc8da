//! Reads what the rules judge. Evidence that cannot be had is left out: a diagnosis goes on without it.

pub mod certificates;
pub mod cluster;
pub mod containers;
pub mod unit;

use std::{fs, path::Path};

use jiff::Timestamp;

/// Empty when the file cannot be read.
pub fn text(path: impl AsRef<Path>) -> String {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default()
}

pub fn modified(path: impl AsRef<Path>) -> Option<Timestamp> {
    fs::metadata(path).ok()?.modified().ok()?.try_into().ok()
}

/// The value of the last `--name=value` in a manifest or a file of flags.
pub fn flag<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = text.rsplit_once(&format!("--{name}="))?;
    rest.split([' ', '\n', '"', '\'']).next()
}
