//! Pure functions from evidence to findings.

pub mod certificates;
pub mod cluster;
pub mod pods;
pub mod unit;

use windlass_shared::finding::{Code, Finding, rank};

/// Ranks one node's findings, and leaves out those that follow from another.
pub fn causes_only(findings: Vec<Finding>) -> Vec<Finding> {
    let errors: Vec<_> = findings.iter().filter(|finding| finding.is_error()).map(|finding| finding.code).collect();
    let is_cause = |finding: &Finding| !finding.is_error() || !errors.iter().any(|code| explains(*code, finding.code));
    rank(findings.into_iter().filter(is_cause).collect())
}

fn explains(cause: Code, effect: Code) -> bool {
    use Code::*;
    cause < effect
        && match cause {
            ControllerFailed | CoreDnsFailed | ForwardingBlocked => effect >= PodUnschedulable,
            ResolverUnusable | CniConflict => matches!(effect, SandboxFailed | CoreDnsFailed) || effect >= NodeNotReady,
            NetworkDrifted => effect == SandboxFailed || effect >= KubeProxyFailed,
            KubeProxyFailed => effect >= CoreDnsFailed,
            ImagePullFailed => effect >= EtcdFailed,
            _ => effect >= KubeletFailed,
        }
}

#[cfg(test)]
mod tests {
    use super::{Code::*, *};

    fn left(codes: &[Code]) -> Vec<Code> {
        causes_only(codes.iter().map(|code| Finding::new(*code, "")).collect()).iter().map(|each| each.code).collect()
    }

    #[test]
    fn consequences_go_and_separate_causes_stay() {
        assert_eq!(left(&[DnsNotAnswering, ApiServerFailed, ManifestMissing, EtcdFailed]), [ManifestMissing]);
        assert_eq!(left(&[CoreDnsFailed, DnsNotAnswering, ControllerFailed]), [ControllerFailed, CoreDnsFailed]);
        assert_eq!(left(&[NodeNotReady, CertificateExpired, RuntimeDown]), [RuntimeDown, CertificateExpired]);
    }
}
