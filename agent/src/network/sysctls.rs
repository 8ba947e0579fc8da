//! Kernel settings for forwarding, and the way back from them.

use std::{collections::BTreeSet, fs};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{read_json, write_json};
use crate::host::{HostError, file};

const ORIGINALS_FILE: &str = "/var/lib/windlass/sysctls.json";
const ROOT: &str = "/proc/sys/net";
/// kube-proxy turns this on, and it is unsafe without the rule that goes with the cluster.
const ROUTE_LOCALNET: &str = "ipv4/conf/all/route_localnet";

pub struct Change {
    original: Setting,
    value: &'static str,
}

impl Change {
    pub fn describe(&self) -> String {
        format!("net.{} is {}, not {}", self.original.key.replace('/', "."), self.original.value, self.value)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Setting {
    /// Below [`ROOT`].
    key: String,
    value: String,
}

pub fn changes<'a>(pod_subnets: &[IpNet], uplinks: impl Iterator<Item = &'a str>) -> Result<Vec<Change>, HostError> {
    let mut changes = Vec::new();
    for (key, wrong, value) in wanted(pod_subnets, uplinks) {
        if read(&key)?.as_deref() == Some(wrong) {
            changes.push(Change { original: Setting { key, value: wrong.to_owned() }, value });
        }
    }
    Ok(changes)
}

/// Each key with the value that will not do and the one to put in its place, in the order of writing.
fn wanted<'a>(
    pod_subnets: &[IpNet],
    uplinks: impl Iterator<Item = &'a str>,
) -> Vec<(String, &'static str, &'static str)> {
    let mut wanted = Vec::new();
    if pod_subnets.iter().any(|subnet| subnet.addr().is_ipv4()) {
        wanted.push(("ipv4/ip_forward".to_owned(), "0", "1"));
    }
    if pod_subnets.iter().any(|subnet| subnet.addr().is_ipv6()) {
        // Turning forwarding on drops the default routes learnt by links whose accept_ra is 1.
        let uplinks: BTreeSet<_> = uplinks.collect();
        wanted.extend(uplinks.iter().map(|link| (format!("ipv6/conf/{link}/accept_ra"), "1", "2")));
        wanted.extend(["default", "all"].map(|links| (format!("ipv6/conf/{links}/forwarding"), "0", "1")));
    }
    wanted
}

/// Records the first value of each setting before it changes any.
pub fn make(changes: &[Change]) -> Result<(), HostError> {
    let mut originals: Vec<Setting> = match read_json(ORIGINALS_FILE)? {
        Some(originals) => originals,
        None => {
            let off = read(ROUTE_LOCALNET)?.filter(|value| value == "0");
            off.map(|value| Setting { key: ROUTE_LOCALNET.to_owned(), value }).into_iter().collect()
        }
    };
    for change in changes {
        if originals.iter().all(|original| original.key != change.original.key) {
            originals.push(change.original.clone());
        }
    }
    write_json(ORIGINALS_FILE, &originals)?;
    changes.iter().try_for_each(|change| write(&change.original.key, change.value))
}

pub fn put_back() -> Result<(), HostError> {
    let originals: Vec<Setting> = read_json(ORIGINALS_FILE)?.unwrap_or_default();
    for Setting { key, value } in originals.iter().rev() {
        if read(key)?.is_some_and(|current| current != *value) {
            write(key, value)?;
        }
    }
    file::remove(ORIGINALS_FILE).map(drop)
}

fn read(key: &str) -> Result<Option<String>, HostError> {
    Ok(file::read(format!("{ROOT}/{key}"))?.map(|value| value.trim().to_owned()))
}

fn write(key: &str, value: &str) -> Result<(), HostError> {
    let path = format!("{ROOT}/{key}");
    fs::write(&path, value).map_err(HostError::io("write", &path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::fixtures::nets;

    fn keys(subnet: &str) -> Vec<String> {
        wanted(&nets(&[subnet]), ["eth0.5", "eth0.5"].into_iter()).into_iter().map(|(key, ..)| key).collect()
    }

    #[test]
    fn only_the_families_of_the_cluster_are_touched_and_advertisements_are_kept_first() {
        assert_eq!(keys("10.244.0.0/16"), ["ipv4/ip_forward"]);
        assert_eq!(
            keys("fd00::/56"),
            ["ipv6/conf/eth0.5/accept_ra", "ipv6/conf/default/forwarding", "ipv6/conf/all/forwarding"]
        );
    }
}
