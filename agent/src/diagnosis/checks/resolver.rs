//! The resolver file that the kubelet hands to CoreDNS and to every pod on the host's network.

use std::net::IpAddr;

use windlass_shared::{
    finding::{Code, Finding},
    wire::HostCheck,
};

use super::{kubelet_setting, section};
use crate::host::{file, systemd};

pub async fn check(check: &HostCheck) -> Vec<Finding> {
    let path = match kubelet_setting(check, "resolv-conf", "resolvConf") {
        Some(path) if path.is_empty() => return Vec::new(),
        Some(path) => path,
        None => kubeadms_choice().await.to_owned(),
    };
    let runs_coredns = *section(check, &["dns", "disabled"]) != true;
    Vec::from_iter(judge(&path, file::read(&path).ok().flatten().as_deref(), runs_coredns))
}

async fn kubeadms_choice() -> &'static str {
    match systemd::unit("systemd-resolved.service").await {
        Ok(resolved) if resolved.is_active() => "/run/systemd/resolve/resolv.conf",
        _ => "/etc/resolv.conf",
    }
}

fn judge(path: &str, content: Option<&str>, runs_coredns: bool) -> Option<Finding> {
    let unusable =
        |problem| Finding::new(Code::ResolverUnusable, format!("The kubelet's resolver file {path} {problem}."));
    let Some(content) = content else {
        return Some(unusable("does not exist, so no pod can start").evidence([format!("cannot read {path}")]));
    };
    let servers: Vec<_> =
        content.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next()).collect();
    let is_local = |server: &&&str| server.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified());
    match servers.iter().find(is_local) {
        _ if !runs_coredns => None,
        Some(server) => Some(
            unusable("names a loopback address, which puts CoreDNS in a forwarding loop")
                .evidence([format!("nameserver {server}")]),
        ),
        None => servers.is_empty().then(|| unusable("names no DNS server, and CoreDNS does not start without one")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reachable_server_will_do() {
        let problem = |content, runs_coredns| judge("/r", content, runs_coredns).map(|finding| finding.summary);
        assert_eq!(problem(Some("# nameserver 127.0.0.1\nnameserver 192.0.2.1\n"), true), None);
        assert!(problem(Some("nameserver\t::1\n"), true).unwrap().contains("forwarding loop"));
        assert!(problem(Some("search lan\n"), true).unwrap().contains("no DNS server"));
        assert_eq!(problem(Some("nameserver 127.0.0.53\n"), false), None);
        assert!(problem(None, false).unwrap().contains("/r does not exist"));
    }
}
