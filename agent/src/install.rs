//! Makes the binary on an existing machine a running agent.

use windlass_shared::{
    finding::{Code, Finding},
    pki::{self, PublicKey},
};

use crate::{
    host::{
        HostError, file, paths,
        systemd::{AGENT, systemctl},
    },
    identity,
};

const SOCKET: &str = "windlass-agent.socket";
const UNITS: [(&str, &str); 2] = [
    (SOCKET, include_str!("../../systemd/windlass-agent.socket")),
    (AGENT, include_str!("../../systemd/windlass-agent.service")),
];
/// From user-data; it makes the service wait for an upload.
const RECEIVE_DROP_IN: &str = "/etc/systemd/system/windlass-agent.service.d/receive.conf";

/// The agent then takes orders from the controller whose CA this is. A key that the host already has is kept.
pub async fn run(ca_pem: &str, dials_in: bool) -> Result<PublicKey, Finding> {
    if !pki::roots(ca_pem.as_bytes()).is_ok_and(|roots| !roots.is_empty()) {
        return Err(Finding::new(Code::AgentInstallFailed, "The controller's CA is not a PEM certificate.")
            .fix("Run `windlass install`, which sends the certificate."));
    }
    if dials_in {
        let settings = serde_json::from_reader(std::io::stdin());
        let settings = settings.map_err(|error| HostError::malformed("standard input", error))?;
        identity::write_dial_in(paths::DIAL_IN, &settings)?;
    } else {
        file::remove(paths::DIAL_IN)?;
    }
    copy_self()?;
    file::write(paths::CONTROLLER_CA, ca_pem, 0o644)?;
    for (name, text) in UNITS {
        file::write(format!("/etc/systemd/system/{name}"), text, 0o644)?;
    }
    file::remove(RECEIVE_DROP_IN)?;
    file::remove(paths::TOKEN)?;
    let key = identity::key()?.public_key().map_err(HostError::from)?;

    // This also reloads systemd.
    systemctl(&["enable", SOCKET, AGENT]).await?;
    systemctl(&["restart", AGENT]).await?;
    Ok(key)
}

/// A package puts it elsewhere than where the units, and upgrades of the agent, have it.
fn copy_self() -> Result<(), HostError> {
    let own = std::env::current_exe().map_err(HostError::io("find", "the agent"))?;
    if own != std::path::Path::new(paths::AGENT_BINARY) {
        file::copy(paths::AGENT_BINARY, &mut std::fs::File::open(&own).map_err(HostError::io("read", &own))?, 0o755)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_unit_has_the_port_of_the_protocol() {
        assert!(UNITS[0].1.contains(&format!("\nListenStream={}\n", windlass_shared::wire::AGENT_PORT)));
    }
}
