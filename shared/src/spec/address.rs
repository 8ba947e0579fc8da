//! IP addresses, DNS names and ports, in the one spelling by which they can be compared.

use std::net::{IpAddr, Ipv6Addr};

use super::{
    Address,
    error::{Result, quoted},
    tree::Tree,
};
use crate::{name::Name, wire::AGENT_PORT};

const MAX_DNS_NAME: usize = 253;

pub fn read(tree: &Tree) -> Result<Address> {
    parse(tree.text().trim()).ok_or_else(|| {
        let hint = "write a host's IP address or DNS name, with an optional port: `10.0.0.1`, `a.example.com:7443`, \
                    `\"[fd18::1]:7443\"`";
        tree.at.error(format!("{} is not a valid address", quoted(tree.text())), hint)
    })
}

pub fn ip(tree: &Tree) -> Result<IpAddr> {
    tree.text().trim().parse().map(|ip: IpAddr| ip.to_canonical()).map_err(|_| {
        let hint = "write the address alone, with no port or prefix length, as in `10.0.0.1`";
        tree.at.error(format!("{} is not an IP address", quoted(tree.text())), hint)
    })
}

pub fn check_certificate_name(tree: &Tree) -> Result<()> {
    let name = tree.text().to_ascii_lowercase();
    if name.parse::<IpAddr>().is_ok() || is_dns_name(name.strip_prefix("*.").unwrap_or(&name)) {
        return Ok(());
    }
    let message = format!("{} is not a valid name for a certificate", quoted(tree.text()));
    Err(tree.at.error(message, "write an IP address or a DNS name, with no port"))
}

/// In lower case only, as Kubernetes wants it.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= MAX_DNS_NAME && text.split('.').all(|label| label.parse::<Name>().is_ok_and(|n| n.as_str() == label))
}

pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

pub fn names_one_host(ip: IpAddr) -> bool {
    !ip.is_unspecified() && !ip.is_multicast() && !matches!(ip, IpAddr::V4(ip) if ip.is_broadcast())
}

fn parse(text: &str) -> Option<Address> {
    if let Some(host) = host(text) {
        return Some(Address { host, port: AGENT_PORT });
    }
    let (name, port) = text.rsplit_once(':').filter(|(name, _)| name.starts_with('[') || !name.contains(':'))?;
    Some(Address { host: host(name)?, port: port.parse().ok().filter(|port| *port != 0)? })
}

fn host(text: &str) -> Option<String> {
    let bracketed = || text.strip_prefix('[')?.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
    if let Some(ip) = text.parse().ok().or_else(bracketed).map(|ip: IpAddr| ip.to_canonical()) {
        return names_one_host(ip).then(|| ip.to_string());
    }
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    // A name that ends in a number is a mistyped IP address.
    let ends_in_number = name.rsplit('.').next()?.bytes().all(|byte| byte.is_ascii_digit());
    (is_dns_name(&name) && !ends_in_number).then_some(name)
}
