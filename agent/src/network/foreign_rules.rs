//! Removes the iptables chains that kube-proxy, the kubelet and portmap leave behind.

use crate::host::{HostError, command};

/// Other `CNI-` chains belong to plugins that we do not use, as under Podman.
const CLUSTER_CHAINS: [&str; 4] = ["KUBE-", "CNI-HOSTPORT-", "CNI-DN-", "CNI-SN-"];

pub async fn remove() -> Result<(), HostError> {
    for (save, restore) in [("iptables-save", "iptables-restore"), ("ip6tables-save", "ip6tables-restore")] {
        if command::find(save).is_some() {
            let script = removal(&command::run(save, &[]).await?);
            if !script.is_empty() {
                command::run_with_input(restore, &["--wait", "--noflush"], &script).await?;
            }
        }
    }
    Ok(())
}

/// From the output of `iptables-save` to input for `iptables-restore --noflush`.
fn removal(saved: &str) -> String {
    let mut script = String::new();
    let (mut table, mut flushes, mut jumps, mut deletions) = ("", String::new(), String::new(), String::new());
    for line in saved.lines() {
        if line.starts_with('*') {
            table = line;
        } else if let Some(chain) = line.strip_prefix(':').map(first_word).filter(|chain| is_of_cluster(chain)) {
            flushes += &format!(":{chain} - [0:0]\n");
            deletions += &format!("-X {chain}\n");
        } else if let Some(rule) = line.strip_prefix("-A ").filter(|rule| enters_cluster_chain(rule)) {
            jumps += &format!("-D {rule}\n");
        } else if line == "COMMIT" && !flushes.is_empty() {
            let changes = [&mut flushes, &mut jumps, &mut deletions].map(std::mem::take).concat();
            script += &format!("{table}\n{changes}COMMIT\n");
        }
    }
    script
}

/// A jump to a chain ends its rule, so words in a quoted comment are not taken for one.
fn enters_cluster_chain(rule: &str) -> bool {
    let mut from_end = rule.split_whitespace().rev();
    let jumps = from_end.next().is_some_and(|target| is_of_cluster(target) && !target.ends_with('"'))
        && matches!(from_end.next(), Some("-j" | "-g"));
    jumps && !is_of_cluster(first_word(rule))
}

fn first_word(text: &str) -> &str {
    text.split(' ').next().unwrap_or_default()
}

fn is_of_cluster(chain: &str) -> bool {
    CLUSTER_CHAINS.iter().any(|prefix| chain.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_chains_and_jumps_go_and_the_rest_stays() {
        let saved = r#"# Generated
*raw
:PREROUTING ACCEPT [0:0]
COMMIT
*filter
:INPUT ACCEPT [0:0]
:CNI-FORWARD - [0:0]
:KUBE-FIREWALL - [0:0]
:KUBE-SERVICES - [0:0]
-A INPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A INPUT -m comment --comment "before -j KUBE-SERVICES"
-A INPUT -p tcp -m tcp --dport 99 -j DROP
-A INPUT -j CNI-FORWARD
-A KUBE-SERVICES -j KUBE-FIREWALL
COMMIT
"#;
        let expected = r#"*filter
:KUBE-FIREWALL - [0:0]
:KUBE-SERVICES - [0:0]
-D INPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-X KUBE-FIREWALL
-X KUBE-SERVICES
COMMIT
"#;
        assert_eq!(removal(saved), expected);
    }
}
