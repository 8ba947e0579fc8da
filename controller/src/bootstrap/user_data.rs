//! The cloud-config that prepares a new host for its agent.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use windlass_shared::{pki::Token, wire::relay::DialIn};

use super::{AGENT_PATH, Pins};

const TEMPLATE: &str = include_str!("../../../systemd/user-data.yaml");
const SCRIPT: &str = include_str!("../../../systemd/boot.sh");
const SERVICE: &str = include_str!("../../../systemd/windlass-agent.service");
const SOCKET: &str = include_str!("../../../systemd/windlass-agent.socket");
const DROP_IN: &str = include_str!("../../../systemd/receive.conf");
pub(super) const RECEIVER: &str = include_str!("../../../systemd/receive-agent.py");
/// Keeps the user-data under 16 KB, which is all that some clouds take.
const MAX_URL_BYTES: usize = 1500;

/// Where hosts download the agent; they replace `{arch}` in it.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
pub struct AgentUrl(String);

#[derive(Debug, thiserror::Error)]
#[error("use an http or https URL of at most {MAX_URL_BYTES} characters, percent-encoded, with no user or password")]
pub struct InvalidAgentUrl;

impl FromStr for AgentUrl {
    type Err = InvalidAgentUrl;

    fn from_str(text: &str) -> Result<Self, InvalidAgentUrl> {
        let url = reqwest::Url::parse(&text.replace("{arch}", "arch")).map_err(|_| InvalidAgentUrl)?;
        let usable = matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && text.len() <= MAX_URL_BYTES
            && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
        if usable { Ok(Self(text.to_owned())) } else { Err(InvalidAgentUrl) }
    }
}

impl TryFrom<String> for AgentUrl {
    type Error = InvalidAgentUrl;

    fn try_from(text: String) -> Result<Self, InvalidAgentUrl> {
        text.parse()
    }
}

/// All that a new host is given.
pub struct HostSetUp<'a> {
    pub ca_certificate: &'a str,
    pub token: &'a Token,
    pub pins: &'a Pins,
    pub url: Option<&'a AgentUrl>,
    pub dial_in: Option<&'a DialIn>,
    /// For the image's default user.
    pub ssh_keys: &'a [String],
}

#[derive(Serialize)]
struct CloudConfig<'a> {
    write_files: Vec<File>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    ssh_authorized_keys: &'a [String],
}

#[derive(Serialize)]
struct File {
    path: &'static str,
    permissions: &'static str,
    content: String,
}

impl HostSetUp<'_> {
    pub fn user_data(&self) -> String {
        let config = CloudConfig { write_files: self.files(), ssh_authorized_keys: self.ssh_keys };
        TEMPLATE.to_owned() + &serde_saphyr::to_string(&config).expect("strings have a YAML form")
    }

    /// Does the same under `sh` as root, where there is no user-data.
    pub fn script(&self) -> String {
        let quote = |text: &str| shlex::try_quote(text).expect("no text here has a NUL").into_owned();
        let files =
            self.files().into_iter().map(|it| format!("put {} {} {}\n", it.path, it.permissions, quote(&it.content)));
        let keys = self.ssh_keys.iter().map(|key| format!("let_in {}\n", quote(key)));
        [SCRIPT.to_owned()].into_iter().chain(files).chain(keys).chain(["start\n".to_owned()]).collect()
    }

    fn files(&self) -> Vec<File> {
        let public = |path, content: &str| File { path, permissions: "0644", content: content.to_owned() };
        let private = |path, content| File { path, permissions: "0600", content };
        let mut files = vec![
            public("/etc/windlass/ca.crt", self.ca_certificate),
            private("/etc/windlass/token", format!("{}\n", self.token.text().expose())),
            // A signed URL is a credential.
            private("/etc/windlass/receive.json", receiver_settings(self.pins, self.url, AGENT_PATH)),
            public("/etc/systemd/system/windlass-agent.socket", SOCKET),
            public("/etc/systemd/system/windlass-agent.service", SERVICE),
            public("/etc/systemd/system/windlass-agent.service.d/receive.conf", DROP_IN),
            public("/usr/local/lib/windlass/receive-agent.py", RECEIVER),
        ];
        files.extend(
            self.dial_in.map(|it| private("/etc/windlass/dial-in.json", format!("{}\n", serde_json::json!(it)))),
        );
        files
    }
}

pub(super) fn receiver_settings(pins: &Pins, url: Option<&AgentUrl>, target: &str) -> String {
    format!("{}\n", serde_json::json!({"agents": pins, "url": url, "target": target}))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use windlass_shared::{
        digest::Digest,
        pki::{Authority, PrivateKey, Ticket, TicketId, YEAR},
        spec::Address,
    };

    use super::*;
    use crate::bootstrap::{Arch, MAX_AGENT_BYTES, Pin};

    #[test]
    fn the_largest_user_data_fits_and_keeps_the_url_as_data() {
        let ca = Authority::new("windlass", PrivateKey::generate().unwrap(), YEAR).unwrap();
        let mut pins = Pins::default();
        for arch in [Arch::X86_64, Arch::Aarch64, Arch::Ppc64le, Arch::Riscv64, Arch::S390x] {
            pins.add(Pin { arch, sha256: Digest::of_bytes(b""), size: MAX_AGENT_BYTES }).unwrap();
        }
        let url = format!("{:a<MAX_URL_BYTES$}", "https://example.org/{arch}?a='$(b)'&%n#");
        let name: windlass_shared::name::Name = "n".repeat(63).parse().unwrap();
        let relays = [253, 39].repeat(3).into_iter().map(|bytes| Address { host: "h".repeat(bytes), port: u16::MAX });
        let ticket = Ticket::new(&TicketId::random(), &ca).unwrap();
        let dial_in = DialIn { cluster: name.clone(), node: name, relays: relays.collect(), ticket };

        let (token, agent_url) = (Token::generate(), url.parse().unwrap());
        let set_up = HostSetUp {
            ca_certificate: &ca.certificate,
            token: &token,
            pins: &pins,
            url: Some(&agent_url),
            dial_in: Some(&dial_in),
            ssh_keys: &[],
        };
        let ssh_keys = vec![format!("ssh-ed25519 {}", "A".repeat(68)); windlass_shared::spec::MAX_SSH_KEY_BYTES / 80];

        let of_vm = HostSetUp { url: None, dial_in: None, ssh_keys: &ssh_keys, ..set_up }.user_data();
        let text = set_up.user_data();

        assert!(of_vm.len() < 16_000, "{} bytes", of_vm.len());
        assert_eq!(
            serde_saphyr::from_str::<Value>(&of_vm).unwrap()["ssh_authorized_keys"],
            serde_json::json!(ssh_keys)
        );
        assert!(text.starts_with("#cloud-config\n") && !text.contains("PRIVATE KEY"));
        assert!(text.len() < 16_000, "{} bytes", text.len());
        let files = &serde_saphyr::from_str::<Value>(&text).unwrap()["write_files"];
        assert_eq!(files[1]["permissions"], "0600");
        assert_eq!(serde_json::from_str::<Value>(files[2]["content"].as_str().unwrap()).unwrap()["url"], url);
        assert_eq!(files[6]["content"], RECEIVER);
        assert_eq!(serde_json::from_str::<DialIn>(files[7]["content"].as_str().unwrap()).unwrap(), dial_in);
    }

    #[test]
    fn only_plain_web_urls_are_taken() {
        for url in ["file:///agent", "example.org/agent", "http://a/b c", "http://a/b\nc", "http://me:pw@a/b"] {
            assert!(url.parse::<AgentUrl>().is_err(), "{url}");
        }
    }
}
