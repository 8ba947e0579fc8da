//! A host on which every operation succeeds at once, and changes only what an observation shows.
//!
//! Files in its root steer it: while `hung` is there it is never observed; the operation named in `stalls` does not end,
//! and all are then listed in `operations`; `log` is every log, and `note` a label of the Nodes that it makes.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Json, Router,
    routing::{get, post},
};
use bytes::Bytes;
use ipnet::{IpNet, Ipv4Net};
use jiff::{SignedDuration, Timestamp};
use windlass_agent::{
    host::HostError,
    operations::{Context, Gate},
    server::Machine,
};
use windlass_shared::{
    digest::Digest,
    finding::Finding,
    name::ClusterId,
    pki::PrivateKey,
    version::Version,
    wire::{
        AgentIdentity, ApiHealth, Hold, HostCheck, HostFacts, InterfaceAddress, KubeRequest, Lifespan, Observation,
        Operation, Outcome, PROTOCOL, ProbeResult, path,
    },
};

use crate::api::Api;

/// Hosts only report these addresses; nothing is sent to them.
const LINK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
const ETCD_CLUSTER_ID: &str = "e1";

const POLL: Duration = Duration::from_millis(50);

pub struct FakeHost {
    root: PathBuf,
    gate: Gate,
    api: Arc<Api>,
    version: Version,
    state: Mutex<Observation>,
}

impl FakeHost {
    pub fn new(root: &Path, number: u32, version: Version, gate: Gate, api: Arc<Api>) -> Self {
        let ip = Ipv4Addr::from_bits(LINK.addr().to_bits() + number);
        let address = IpNet::new_assert(ip.into(), LINK.prefix_len());
        let facts = HostFacts {
            machine_id: format!("{number:032x}"),
            addresses: vec![InterfaceAddress { interface: "eth0".into(), address, has_default_route: true, mtu: 1500 }],
            kubeadm: Some(version),
            kubelet: Some(version),
            ..HostFacts::default()
        };
        let (mut state, issued) = (Observation { facts, ..Observation::default() }, Timestamp::now());
        state.upkeep.kubelet_certificates =
            Some(Lifespan { issued, ends: issued + SignedDuration::from_hours(365 * 24) });
        Self { root: root.to_owned(), gate, api, version, state: Mutex::new(state) }
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.root.join(name)).ok()
    }

    async fn stall(&self, operation: &str, hold: &Hold) {
        if self.read("stalls").is_some() {
            let list = format!("{}{operation} {}\n", self.read("operations").unwrap_or_default(), hold.epoch.0);
            fs::write(self.root.join("operations"), list).expect("the root can be written");
        }
        while self.read("stalls").is_some_and(|name| name == operation) {
            tokio::time::sleep(POLL).await;
        }
    }

    fn state(&self) -> MutexGuard<'_, Observation> {
        self.state.lock().expect("nothing panics while holding the state")
    }
}

impl Machine for FakeHost {
    async fn observe(&self, identity: Option<AgentIdentity>) -> Result<Observation, Finding> {
        if self.root.join("hung").exists() {
            std::future::pending::<()>().await;
        }
        let mut seen = self.state().clone();
        seen.facts.clock = Timestamp::now();
        let (epoch, busy) = (self.gate.store().get().epoch, self.gate.is_busy());
        Ok(Observation { protocol: PROTOCOL, identity, epoch, busy, ..seen })
    }

    async fn perform(&self, hold: &Hold, operation: Operation, context: &Context) -> Result<Outcome, Finding> {
        self.read("log").into_iter().for_each(|line| context.progress(line));
        self.stall((&operation).into(), hold).await;
        let mut host = self.state();
        match operation {
            Operation::Claim(membership) => host.membership = Some(membership),
            Operation::SetUpNetwork(topology) => host.network = Some(Digest::of(&topology)),
            Operation::ConfigureKubelet(settings) => host.kubelet.settings = Some(Digest::of(&settings)),
            Operation::MakeKubeletKey => {
                let key = PrivateKey::generate().and_then(|key| key.public_key());
                return Ok(Outcome::KubeletKey(key.map_err(HostError::from)?));
            }
            Operation::StartControlPlane(wanted) => {
                host.control_plane = Some(Digest::of(&wanted.config));
                (host.etcd.has_data, host.etcd.has_log) = (true, true);
                (host.kubelet.joined, host.kubelet.running) = (true, true);
            }
            Operation::WaitForApi => {
                host.etcd.sealed = Some(ETCD_CLUSTER_ID.into());
                host.api = Some(ApiHealth { ready: true, failing: Vec::new() });
                return Ok(Outcome::ApiReady { etcd_cluster_id: ETCD_CLUSTER_ID.into() });
            }
            Operation::Join(_) | Operation::StartKubelet => (host.kubelet.joined, host.kubelet.running) = (true, true),
            Operation::Reset => {
                *host = Observation { facts: host.facts.clone(), upkeep: host.upkeep.clone(), ..Observation::default() }
            }
            _ => {}
        }
        Ok(Outcome::Nothing)
    }

    async fn call_api(&self, request: &KubeRequest) -> Result<(u16, Bytes), Finding> {
        let cluster = self.state().membership.as_ref().map_or_else(ClusterId::random, |it| it.cluster.clone());
        Ok(self.api.call(cluster, request, self.version, self.read("note")))
    }

    fn examinations(&self) -> Router {
        let all_open = async |Json(targets): Json<Vec<SocketAddr>>| Json(vec![ProbeResult::Open; targets.len()]);
        let log = self.root.join("log");
        Router::new()
            .route(path::LOGS, get(async move || Json(Vec::from_iter(fs::read_to_string(&log).ok()))))
            .route(path::DOCTOR, post(async || Json(Vec::<Finding>::new())))
            .route(path::CHECKS, post(async |_: Json<HostCheck>| Json(Vec::<Finding>::new())))
            .route(path::PROBES, post(all_open))
    }
}
