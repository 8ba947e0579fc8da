//! The cluster file: its checked form, and the reading that leads to it.
//!
//! The text becomes a tree that knows its positions (`yaml`), each document is held against its fields and types
//! (`schema`), and the rest of the modules check what the values mean.

mod address;
mod cluster;
mod dns;
mod documents;
mod error;
mod inputs;
mod json_schema;
mod kubeadm;
mod kubelet;
mod labels;
mod manifests;
mod model;
mod networking;
mod nodes;
mod owned;
mod pool;
mod pools;
mod ranges;
mod schema;
mod supply;
mod terraform;
#[cfg(test)]
mod tests;
mod tree;
mod upkeep;
mod yaml;

pub use self::{
    error::SpecError,
    inputs::{InputKind, Inputs, MAX_INPUT_BYTES, Reference},
    json_schema::json_schema,
    labels::is_label_value,
    model::*,
    pool::*,
    ranges::{describe_service_addresses, gateway},
};

pub const MAX_FILE_BYTES: usize = 8 << 20;
/// The commented starting file.
pub const TEMPLATE: &str = include_str!("template.yaml");

/// Reads and checks a cluster file, and stops at its first mistake.
pub fn parse(text: &str) -> Result<ClusterSpec, SpecError> {
    parse_with(text, &Inputs::default())
}

/// For a file that refers to others.
pub fn parse_with(text: &str, inputs: &Inputs) -> Result<ClusterSpec, SpecError> {
    read(text, &mut inputs::Reader::Giving(inputs))
}

/// Leaves out the manifests, and the archives, which may be yet to be made.
pub fn parse_for_packing(text: &str, inputs: &Inputs) -> Result<ClusterSpec, SpecError> {
    read(text, &mut inputs::Reader::GivingLogins(inputs))
}

/// All that the file says by itself, and what it refers to.
pub fn outline(text: &str) -> Result<(ClusterSpec, Vec<Reference>), SpecError> {
    let mut references = Vec::new();
    Ok((read(text, &mut inputs::Reader::Listing(&mut references))?, references))
}

fn read(text: &str, reader: &mut inputs::Reader<'_>) -> Result<ClusterSpec, SpecError> {
    if text.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(error::Position::START.error(message, "check that this is the cluster file"));
    }
    let text = yaml::normalise(text);
    yaml::read(&text)
        .and_then(documents::Sources::sort)
        .and_then(|sources| cluster::read(&sources, reader))
        .map_err(|error| error.within(&text))
}

/// A node's `address`, outside any file.
pub fn parse_address(text: &str) -> Result<Address, SpecError> {
    address::read(&tree::Tree::scalar(error::Position { line: 1, column: 1 }, text.to_owned()))
}
