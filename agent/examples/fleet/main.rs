//! Many agents in one process, for measuring the controller: the real endpoint, each over a fake host.
//!
//! Prints one loopback address for each host, and serves until it is ended. The tests of the service, and
//! `scripts/bench`, run it.

mod api;
mod host;

use std::{
    error::Error,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Parser;
use tokio::{net::TcpListener, task::JoinSet};
use windlass_agent::{
    host::{file, paths},
    identity::{self, Identity},
    operations::Gate,
    server::Agent,
    state::Store,
};
use windlass_shared::version::Version;

use self::{api::Api, host::FakeHost};

#[derive(Parser)]
struct Arguments {
    /// Holds a root folder for each host, with `etc/windlass/ca.crt` and `etc/windlass/token`.
    hosts: PathBuf,
    /// The Kubernetes version that the hosts claim to have.
    version: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let version = arguments.version.parse::<Version>().map_err(|error| error.to_string())?;
    let api = Arc::new(Api::default());
    let mut agents = JoinSet::new();
    for (number, root) in (1..).zip(file::list(&arguments.hosts)?) {
        let agent = boot(&root, |gate| FakeHost::new(&root, number, version, gate, api.clone())).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        println!("{}", listener.local_addr()?);
        agents.spawn(agent.serve(listener));
    }
    agents.join_all().await;
    Ok(())
}

async fn boot(root: &Path, host: impl FnOnce(Gate) -> FakeHost) -> Result<Agent<FakeHost>, Box<dyn Error>> {
    let key = identity::key_at(paths::under(root, paths::AGENT_KEY))?;
    let store = Store::open(paths::under(root, paths::STATE))?;
    let gate = Gate::new(store.clone());
    let identity = Identity::load(root, store, key).await?;
    Ok(Agent { identity, machine: Arc::new(host(gate.clone())), gate })
}
