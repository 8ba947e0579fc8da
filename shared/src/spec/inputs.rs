//! What a cluster file refers to. The CLI reads it and sends it along, so a request makes the controller read nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    error::{Position, Result, SpecError, quoted},
    tree::Tree,
};
use crate::{redact::redact, secret::Secret, supply::Archive};

/// For all manifests together, and for any other one file.
pub const MAX_INPUT_BYTES: usize = 16 << 20;

/// Each by its name as the cluster file writes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Inputs {
    /// URLs too.
    pub files: BTreeMap<String, Secret>,
    pub variables: BTreeMap<String, Secret>,
    pub archives: BTreeMap<String, Archive>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// A password or a certificate.
    Credential,
    /// A path or a URL.
    Manifest,
    /// What `terraform output -json` printed.
    TerraformOutput,
    Variable,
    Archive,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub kind: InputKind,
    pub name: String,
    at: Position,
}

impl Reference {
    pub fn unreadable(&self, cause: &str, hint: &str) -> SpecError {
        self.at.error(format!("cannot read {}: {cause}", quoted(&redact(&self.name))), hint)
    }
}

pub(super) enum Reader<'a> {
    Listing(&'a mut Vec<Reference>),
    Giving(&'a Inputs),
    GivingLogins(&'a Inputs),
}

impl<'a> Reader<'a> {
    pub fn text(&mut self, kind: InputKind, name: &Tree) -> Result<Option<&'a str>> {
        let texts = |inputs: &'a Inputs| if kind == InputKind::Variable { &inputs.variables } else { &inputs.files };
        Ok(self.look_up(kind, name, texts)?.map(Secret::expose))
    }

    pub fn archive(&mut self, name: &Tree) -> Result<Option<&'a Archive>> {
        self.look_up(InputKind::Archive, name, |inputs| &inputs.archives)
    }

    /// Absent for what this reader leaves out.
    fn look_up<T>(
        &mut self,
        kind: InputKind,
        name: &Tree,
        among: impl Fn(&'a Inputs) -> &'a BTreeMap<String, T>,
    ) -> Result<Option<&'a T>> {
        let reference = Reference { kind, name: name.text().trim().to_owned(), at: name.at };
        match self {
            Self::Listing(references) => {
                references.push(reference);
                Ok(None)
            }
            Self::GivingLogins(_) if !matches!(kind, InputKind::Credential | InputKind::Variable) => Ok(None),
            Self::Giving(inputs) | Self::GivingLogins(inputs) => match among(inputs).get(&reference.name) {
                Some(found) => Ok(Some(found)),
                None => Err(reference.unreadable("the request does not bring it", "send its content in `inputs`")),
            },
        }
    }
}
