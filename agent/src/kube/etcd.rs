//! Questions to an etcd member, through its JSON gateway.

use std::{net::IpAddr, path::Path, time::Duration};

use bytes::Bytes;
use http::Method;
use serde_json::Value;
use windlass_shared::wire::Membership;

use super::{
    Endpoint, Error, Tls,
    endpoint::{JSON, read},
};

const PKI: &str = "/etc/kubernetes/pki/etcd";
const CLIENT_PORT: u16 = 2379;
/// A member without a quorum takes up to 7 s to say so.
const LIMIT: Duration = Duration::from_secs(8);

/// In hex, as etcd's own tools print it.
pub async fn etcd_cluster_id(membership: &Membership) -> Result<String, Error> {
    let member = member(*membership.node_ips.first().ok_or(Error::NoAddress)?)?;
    let (_, body) = member.send(Method::POST, "/v3/maintenance/status", JSON, Bytes::from("{}"), LIMIT).await?;
    cluster_id(&body)
}

pub async fn etcd_health(ip: IpAddr) -> Result<(), Error> {
    let (_, body) = member(ip)?.get("/health", LIMIT).await?;
    health(&body)
}

fn member(ip: IpAddr) -> Result<Endpoint, Error> {
    let pem = |name| read(&Path::new(PKI).join(name));
    let (ca, chain, key) = (pem("ca.crt")?, pem("healthcheck-client.crt")?, pem("healthcheck-client.key")?);
    let tls = Tls::new(&ca, Some((&chain, &key))).map_err(|error| Error::credentials(PKI, error))?;
    Ok(Endpoint::new((ip, CLIENT_PORT).into(), Some(tls)))
}

fn cluster_id(body: &[u8]) -> Result<String, Error> {
    let id = field(body, "/header/cluster_id").and_then(|id| id.parse::<u64>().ok());
    id.map(|id| format!("{id:x}")).ok_or_else(|| refusal(body, "/message"))
}

fn health(body: &[u8]) -> Result<(), Error> {
    if field(body, "/health").as_deref() == Some("true") { Ok(()) } else { Err(refusal(body, "/reason")) }
}

fn refusal(body: &[u8], pointer: &str) -> Error {
    let reason = field(body, pointer).filter(|reason| !reason.is_empty());
    Error::Etcd(reason.unwrap_or_else(|| String::from_utf8_lossy(body).trim().to_owned()))
}

fn field(body: &[u8], pointer: &str) -> Option<String> {
    Some(serde_json::from_slice::<Value>(body).ok()?.pointer(pointer)?.as_str()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cluster_id_keeps_all_64_bits() {
        assert_eq!(cluster_id(br#"{"header":{"cluster_id":"14841639068965178418"}}"#).unwrap(), "cdf818194e3a8c32");
        assert!(cluster_id(b"Not Found").is_err());
    }

    #[test]
    fn an_unhealthy_member_gives_its_reason() {
        assert!(health(br#"{"health":"true","reason":""}"#).is_ok());
        let error = health(br#"{"health":"false","reason":"RAFT NO LEADER"}"#).unwrap_err();
        assert_eq!(error.to_string(), "etcd answered: RAFT NO LEADER");
    }
}
