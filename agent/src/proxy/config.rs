//! Which API servers a node's proxy uses, and in which order.

use std::{io, net::SocketAddr};

use serde::{Deserialize, Serialize};
use windlass_shared::{digest::Digest, wire::Membership};

pub const CONFIG_FILE: &str = "/etc/windlass/api-proxy.json";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// The preferred one first.
    pub api_servers: Vec<SocketAddr>,
}

impl Config {
    /// The node's own server, then the others by a hash of the pair, so that losing one spreads its nodes evenly.
    pub fn for_node(membership: &Membership, api_servers: &[SocketAddr]) -> Self {
        let mut api_servers = api_servers.to_vec();
        api_servers.sort_by_cached_key(|server| {
            (!membership.node_ips.contains(&server.ip()), Digest::of(&(&membership.node, server)).to_string())
        });
        Self { api_servers }
    }

    pub fn load() -> io::Result<Self> {
        let config = std::fs::read(CONFIG_FILE).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        config.map_err(|error| io::Error::other(format!("{CONFIG_FILE}: {error}")))
    }

    /// The unit's status text, by which the agent knows that the running proxy has this configuration.
    pub fn status(&self) -> String {
        let servers: Vec<_> = self.api_servers.iter().map(SocketAddr::to_string).collect();
        format!("Forwarding to {}", servers.join(", "))
    }
}
