//! Control-plane flags that name host files which their pod cannot see.

use std::path::Path;

use windlass_shared::{
    finding::{Code, Finding},
    spec::Role,
    wire::HostCheck,
};

use super::{extra_args, section};
use crate::{diagnosis::evidence::cluster::items, host::paths};

/// kubeadm mounts these by itself, in one pod or another.
const STOCK_MOUNTS: [&str; 9] = [
    paths::PKI_DIR,
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
    "/etc/ssl/certs",
    "/etc/pki",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
    "/dev",
];

pub fn check(check: &HostCheck) -> Vec<Finding> {
    judge(check, |path| path.is_file())
}

fn judge(check: &HostCheck, is_host_file: impl Fn(&Path) -> bool) -> Vec<Finding> {
    // On a node that has been started, the component's own exit says it, and patches are taken into account.
    if check.role != Role::ControlPlane || check.started {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for name in ["apiServer", "controllerManager", "scheduler"] {
        let component = section(check, &[name]);
        let extra = items(&component["extraVolumes"]).filter_map(|volume| volume["mountPath"].as_str());
        let mounts: Vec<_> = extra.chain(STOCK_MOUNTS).chain(section(check, &["certificatesDir"]).as_str()).collect();
        // A log is written, so it need not exist in the pod.
        for (flag, value) in extra_args(component).filter(|(flag, _)| !flag.contains("log-")) {
            let path = Path::new(value);
            if path.is_absolute() && is_host_file(path) && !mounts.iter().any(|mount| path.starts_with(mount)) {
                let summary = format!("The {name} flag --{flag} names {value}, which no volume mounts into its pod.");
                let volume = format!("{{name: {flag}, hostPath: {value}, mountPath: {value}, readOnly: true}}");
                findings.push(
                    Finding::new(Code::FileNotMounted, summary)
                        .evidence([format!("{value} is on the host, and under none of {name}.extraVolumes")])
                        .fix(format!("Add `{volume}` to `{name}.extraVolumes` in the ClusterConfiguration.")),
                );
            }
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::example, *};

    #[test]
    fn a_file_needs_a_volume_above_it() {
        let unmounted = |file, mount| {
            let args = json!([{"name": "audit-policy-file", "value": file}, {"name": "audit-log-path", "value": "/l"}]);
            judge(&example(json!({"apiServer": {"extraArgs": args, "extraVolumes": [{"mountPath": mount}]}})), |_| true)
                .len()
        };
        assert_eq!(unmounted("/etc/audit/policy.yaml", "/etc/aud"), 1);
        assert_eq!(unmounted("/etc/audit/policy.yaml", "/etc/audit/"), 0);
        assert_eq!(unmounted("/etc/kubernetes/pki/policy.yaml", "/x"), 0);
    }
}
