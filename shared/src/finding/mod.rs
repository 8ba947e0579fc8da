//! A finding names one cause, proves it and says how to fix it.

mod code;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::code::Code;
use crate::name::Name;

const MAX_EVIDENCE_LINES: usize = 8;
const MAX_EVIDENCE_CHARS: usize = 600;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display, utoipa::ToSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    /// Something that windlass put right.
    Info,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub node: Option<Name>,
    /// Further nodes with the same cause.
    #[serde(default, rename = "alsoOn", skip_serializing_if = "Vec::is_empty")]
    pub also_on: Vec<Name>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
}

impl Finding {
    /// An error with the code's usual fix.
    pub fn new(code: Code, summary: impl Into<String>) -> Self {
        Self {
            code,
            severity: Severity::Error,
            node: None,
            also_on: Vec::new(),
            summary: summary.into(),
            evidence: Vec::new(),
            fix: code.usual_fix().to_owned(),
        }
    }

    pub fn on(self, node: &Name) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub fn evidence(mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let room = MAX_EVIDENCE_LINES.saturating_sub(self.evidence.len());
        let clipped = lines.into_iter().map(|line| line.as_ref().trim().chars().take(MAX_EVIDENCE_CHARS).collect());
        self.evidence.extend(clipped.take(room));
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Code {
    /// The host does not answer, which says nothing about the others.
    pub fn is_host_off(self) -> bool {
        matches!(self, Self::HostUnreachable | Self::VmGone | Self::VmStopped)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.severity, self.code)?;
        if let Some(node) = &self.node {
            write!(f, " {node}")?;
        }
        for node in &self.also_on {
            write!(f, ", {node}")?;
        }
        writeln!(f, ": {}", self.summary)?;
        for line in &self.evidence {
            writeln!(f, "    | {line}")?;
        }
        write!(f, "  fix: {}", self.fix)
    }
}

/// Puts root causes first, and folds one cause on many nodes into one finding.
pub fn rank(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| (finding.severity, finding.code));
    let mut ranked: Vec<Finding> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for finding in findings {
        let place = *places.entry((finding.severity, finding.code, finding.summary.clone())).or_insert(ranked.len());
        match ranked.get_mut(place) {
            None => ranked.push(finding),
            Some(first) => {
                let others = finding.node.into_iter().chain(finding.also_on);
                first.also_on.extend(others.filter(|node| first.node.as_ref() != Some(node)));
            }
        }
    }
    for finding in &mut ranked {
        finding.also_on.sort();
        finding.also_on.dedup();
    }
    ranked
}
