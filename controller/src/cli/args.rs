//! The command line.

use std::{num::NonZeroU32, ops::RangeInclusive, path::PathBuf};

use clap::{
    ArgGroup, Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use clap_complete::Shell;
use strum::VariantNames;
use windlass_shared::{
    backup::Recipient,
    name::Name,
    spec::Provider,
    supply::Arch,
    wire::{LogSource, MAX_LOG_LINES},
};

use super::service_args::{Audit, Operation, Place, Serve, Token};
use crate::{
    bootstrap::AgentUrl,
    rest::bodies::{MAX_TTL_SECONDS, MAX_WAIT_SECONDS},
};

const EXAMPLE: &str = "\
To build a cluster:
  windlass cloud-init --uses 3 > user-data   # boot three VMs with this
  windlass init > cluster.yaml               # put their addresses in
  windlass apply -f cluster.yaml

Exit codes: 0 done; 1 failed; 2 bad usage or a bad file, and nothing was touched.";

/// Turns Linux VMs into a kubeadm cluster.
#[derive(Parser)]
#[command(name = "windlass", version, after_help = EXAMPLE)]
pub struct Cli {
    /// The form of results on stdout
    #[arg(short, long, global = true, value_enum, default_value_t = Format::Text)]
    pub output: Format,
    #[command(flatten)]
    pub place: Place,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print a commented cluster file to start from
    Init,
    /// Print the user-data to boot new hosts with
    CloudInit(CloudInit),
    /// Put the agent on an existing machine, over ssh
    Install(Install),
    /// Create a cluster, or change it to match its file
    Apply(Apply),
    /// Prepare for hosts with no internet
    #[command(subcommand)]
    Airgap(Airgap),
    /// List the clusters
    List,
    /// Show a cluster and its nodes as they are now
    Status { name: Name },
    /// Print a kubeconfig, by default an administrator's
    Kubeconfig(Kubeconfig),
    /// Write an encrypted archive of a cluster's data and keys
    Backup(Backup),
    /// Bring a cluster back from a backup or a snapshot
    Restore(Restore),
    /// Drain and restart nodes, one by one
    Reboot(Reboot),
    /// Take over a running cluster, and print its file
    Adopt(Adopt),
    /// Replace the CA that all agents trust
    RotateCa(Change),
    /// Print the end of a log of a node
    Logs(Logs),
    /// Look for faults in a cluster, changing nothing
    Doctor { name: Name },
    /// Write a support archive
    Bundle {
        name: Name,
        /// The file to create [default: NAME-bundle.tar.gz]
        #[arg(long, value_name = "FILE")]
        to: Option<PathBuf>,
    },
    /// Remove a cluster from its hosts, and its VMs from their clouds
    Delete {
        name: Name,
        #[command(flatten)]
        change: Change,
    },
    /// List the cloud resources of clusters that this state does not know
    Orphans(Orphans),
    /// List, follow or cancel operations
    #[command(subcommand)]
    Operation(Operation),
    /// Show who has changed what
    Audit(Audit),
    /// Run the controller, with its REST API, web page and metrics
    Serve(Serve),
    /// Make, list or revoke tokens for the REST API and the web page
    #[command(subcommand)]
    Token(Token),
    /// Move the state folder's database into the empty PostgreSQL of --database
    MoveState,
    /// Print the cluster file's JSON Schema, for editors
    Schema,
    /// Print the REST API's OpenAPI document
    Openapi,
    /// Print a script that completes this command
    Completions { shell: Shell },
    /// Write the man pages and shell completions, for a package
    #[command(hide = true)]
    Manual { share: PathBuf },
}

#[derive(Subcommand)]
pub enum Airgap {
    /// Write an archive of the programs and images that a cluster file needs
    Pack(Pack),
}

#[derive(Args)]
pub struct Pack {
    /// The cluster file, or - for stdin
    #[arg(short, long)]
    pub file: PathBuf,
    /// The archive to write [default: windlass-VERSION-ARCH.tar]
    #[arg(long, value_name = "FILE")]
    pub to: Option<PathBuf>,
    /// The hosts' architecture: amd64 or arm64
    #[arg(long, default_value = "amd64", value_parser = |text: &str| text.parse::<Arch>().map_err(|_| "use amd64 or arm64"))]
    pub arch: Arch,
    /// A further image for every node, such as your CNI's
    #[arg(long = "image", value_name = "IMAGE")]
    pub images: Vec<oci_client::Reference>,
    /// A .deb or .rpm file for hosts that lack nftables or wireguard-tools, or one that those need
    #[arg(long = "package", value_name = "FILE", num_args = 1..)]
    pub packages: Vec<PathBuf>,
}

#[derive(Args)]
pub struct CloudInit {
    /// How many hosts may enrol with it
    #[arg(long, default_value = "1", value_name = "N")]
    pub uses: NonZeroU32,
    /// How long they have to do so
    #[arg(long, default_value = "24h", value_parser = |text: &str| seconds(text, 1..=MAX_TTL_SECONDS))]
    pub ttl: u64,
    #[command(flatten)]
    pub agents: Agents,
    /// Have hosts download the agent; `{arch}` stands for their `uname -m`
    #[arg(long, value_name = "URL")]
    pub agent_url: Option<AgentUrl>,
    #[command(flatten)]
    pub dial_in: DialIn,
}

#[derive(Args)]
#[command(group = ArgGroup::new("its-cluster").args(["cluster", "file"]).requires("node"))]
pub struct DialIn {
    /// Prepare this one worker, which has no inbound port and dials the control planes
    #[arg(long, value_name = "NAME", requires = "its-cluster")]
    pub node: Option<Name>,
    /// The cluster of --node
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<Name>,
    /// The cluster file of --node, for a cluster that need not exist yet
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Agents {
    /// An agent binary, once for each architecture [default: those installed with this program]
    #[arg(long = "agent", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Install {
    /// root, or a user with sudo and no password
    #[arg(value_name = "USER@HOST")]
    pub destination: String,
    #[command(flatten)]
    pub agents: Agents,
    #[command(flatten)]
    pub dial_in: DialIn,
    /// Passed to ssh
    #[arg(last = true)]
    pub ssh_args: Vec<String>,
}

#[derive(Args)]
pub struct Apply {
    /// The cluster file, or - for stdin
    #[arg(short, long)]
    pub file: PathBuf,
    #[command(flatten)]
    pub change: Change,
    /// Drain and wipe nodes that are no longer in the file, and remove VMs that their pools no longer want
    #[arg(long)]
    pub allow_remove: bool,
    /// How long to wait for new hosts that do not answer yet [default: 20s, and 5m for a pool's VMs]
    #[arg(long, value_parser = |text: &str| seconds(text, 0..=MAX_WAIT_SECONDS))]
    pub wait: Option<u64>,
    #[command(flatten)]
    pub agents: Agents,
    /// Show the chain of steps that decided the time taken
    #[arg(long)]
    pub timings: bool,
}

#[derive(Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    /// Print the plan and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    pub consent: Consent,
    /// Give up on this node's host without wiping it, or on this pool's cloud account
    #[arg(long, value_name = "NODE")]
    pub forget: Vec<Name>,
}

#[derive(Args)]
pub struct Kubeconfig {
    pub name: Name,
    /// For this user, who has only the rights that the cluster's roles give
    #[arg(long)]
    pub user: Option<String>,
    /// As a member of this group
    #[arg(long)]
    pub group: Option<String>,
    /// How long it works. It cannot be revoked [default: as the cluster's other certificates]
    #[arg(long, value_parser = |text: &str| seconds(text, 1..=MAX_TTL_SECONDS))]
    pub ttl: Option<u64>,
    /// Add it to $KUBECONFIG, or else ~/.kube/config
    #[arg(long)]
    pub merge: bool,
}

#[derive(Args)]
pub struct Backup {
    pub name: Name,
    /// The file to create [default: NAME-TIME.tar.age]
    #[arg(long, value_name = "FILE")]
    pub to: Option<PathBuf>,
    /// An age public key to encrypt for [default: the passphrase in $WINDLASS_PASSPHRASE]
    #[arg(short, long = "recipient", value_name = "KEY")]
    pub recipients: Vec<Recipient>,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub apply: Apply,
}

#[derive(Args)]
#[command(group = ArgGroup::new("data").args(["from", "snapshot"]).required(true).multiple(true))]
pub struct Source {
    /// An archive of `windlass backup`
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// A snapshot from a control plane or a bucket, in place of the archive's
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
    /// The age private key that opens them [default: the passphrase in $WINDLASS_PASSPHRASE]
    #[arg(short, long, value_name = "FILE")]
    pub identity: Option<PathBuf>,
}

#[derive(Args)]
pub struct Reboot {
    pub name: Name,
    /// [default: all]
    pub nodes: Vec<Name>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub struct Adopt {
    /// What windlass is to call it
    pub name: Name,
    /// Of a control plane, and of any node that is not reached at its node IP
    #[arg(required = true, value_name = "ADDRESS")]
    pub addresses: Vec<String>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub struct Orphans {
    /// Look only in this cloud [default: all that have credentials]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Provider::VARIANTS).try_map(|text| text.parse::<Provider>()))]
    pub provider: Option<Provider>,
    /// Remove all that belongs to the cluster with this id
    #[arg(long, value_name = "ID")]
    pub remove: Option<Name>,
    /// Do not ask first
    #[arg(short, long, requires = "remove")]
    pub yes: bool,
    /// Print what would be removed
    #[arg(long, requires = "remove")]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Logs {
    pub name: Name,
    pub node: Name,
    #[arg(default_value = "kubelet")]
    #[arg(value_parser = PossibleValuesParser::new(LogSource::VARIANTS).try_map(|text| text.parse::<LogSource>()))]
    pub source: LogSource,
    /// How many of the last lines
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_LOG_LINES)))]
    pub lines: u32,
}

pub fn seconds(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let seconds =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write it as 90s, 15m or 24h"))?.as_secs();
    if range.contains(&seconds) {
        Ok(seconds)
    } else {
        Err(format!("use from {}s to {}h", range.start(), range.end() / 3600))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(["windlass"].into_iter().chain(line.split(' ')))
    }

    #[test]
    fn values_out_of_range_are_bad_usage() {
        for line in [
            "cloud-init --uses 0",
            "cloud-init --ttl 0s",
            "cloud-init --ttl 2years",
            "cloud-init --node edge1",
            "cloud-init --cluster demo",
            "install root@edge1 --node edge1 --cluster demo -f cluster.yaml",
            "apply -f - --wait soon",
            "logs demo node1 --lines 0",
            "logs demo node1 syslog",
            "status ../demo",
            "orphans --yes",
            "orphans --remove *",
            "serve --tls-cert cert.pem",
            "token create ci --ttl 2years",
            "list --server http://192.0.2.1:7440",
            "list --server http://localhost.example:7440",
            "list --server localhost:7440",
        ] {
            assert_eq!(parse(line).err().map(|error| error.exit_code()), Some(2), "{line}");
        }
    }
}
