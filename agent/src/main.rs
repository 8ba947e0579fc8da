//! The command line of `windlass-agent`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, ValueEnum};
use tracing_subscriber::{filter::LevelFilter, prelude::*};
use windlass_agent::{diagnosis, host::HostError, install, network, operations, policy, proxy, server, upkeep};
use windlass_shared::{finding::Finding, manual};

/// The windlass node agent: runs kubeadm and looks after the kubelet.
#[derive(Parser)]
#[command(name = "windlass-agent", version)]
enum Command {
    /// Take orders from the controller, on port 7443.
    Serve {
        /// Where Prometheus can fetch /metrics, with no login.
        #[arg(long, env = "WINDLASS_METRICS", default_value = "127.0.0.1:7446", value_name = "ADDRESS")]
        metrics: SocketAddr,
    },
    /// Pass connections from 127.0.0.1:7445 to the cluster's API servers.
    Proxy,
    /// Restore the node's routes, rules and kernel settings.
    Network,
    /// Enforce the cluster's network policies for this node's pods.
    Policy,
    /// Install and start the agent on this host, and print its public key.
    Install {
        /// The controller's CA certificate.
        #[arg(long, value_name = "PEM", allow_hyphen_values = true)]
        ca: String,
        /// Read the relays and the ticket to dial in with from standard input.
        #[arg(long)]
        dial_in: bool,
    },
    /// Remove the cluster from this host, without its controller.
    Reset {
        /// Confirm that the node's pods, keys and etcd data are to be deleted.
        #[arg(long, required = true)]
        yes: bool,
    },
    /// Keep a snapshot of this control plane's etcd, send it where the cluster file says, and print its path.
    Snapshot,
    /// Say what is wrong with this node.
    Doctor {
        #[arg(short, long, default_value = "text")]
        output: Output,
    },
    /// Write the man pages and shell completions, for a package.
    #[command(hide = true)]
    Manual { share: PathBuf },
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Some(verb) = policy::plugin::command() {
        return policy::plugin::run(&verb).await;
    }
    let command = Command::parse();
    start_logging();
    let result = match command {
        Command::Serve { metrics } => server::serve(metrics).await,
        Command::Manual { share } => {
            manual::write(Command::command(), &share).map_err(|error| HostError::io("write", &share)(error).into())
        }
        Command::Proxy => proxy::run().await,
        Command::Network => network::restore().await,
        Command::Policy => policy::run().await,
        Command::Install { ca, dial_in } => install::run(&ca, dial_in).await.map(|key| println!("{}", key.0)),
        Command::Reset { .. } => operations::reset_locally().await,
        Command::Snapshot => upkeep::snapshots::take_and_send().await.map(|path| println!("{}", path.display())),
        Command::Doctor { output } => return report(&diagnosis::doctor().await, output),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(finding) => {
            eprintln!("{finding}");
            ExitCode::FAILURE
        }
    }
}

/// Logs to the journal under systemd, and to standard error otherwise.
fn start_logging() {
    let journal = std::env::var_os("JOURNAL_STREAM").and_then(|_| tracing_journald::layer().ok());
    let terminal = journal.is_none().then(|| tracing_subscriber::fmt::layer().with_writer(std::io::stderr));
    tracing_subscriber::registry().with(journal).with(terminal).with(LevelFilter::INFO).init();
}

fn report(findings: &[Finding], output: Output) -> ExitCode {
    match output {
        Output::Json => println!("{:#}", serde_json::json!({"findings": findings})),
        Output::Text if findings.is_empty() => println!("No problem found."),
        Output::Text => findings.iter().for_each(|finding| println!("{finding}")),
    }
    if findings.iter().any(Finding::is_error) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
