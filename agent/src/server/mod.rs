//! The agent as a service: its socket, its watchdog and its mutual TLS endpoint.

mod arrival;
mod connection;
mod handshakes;
mod machine;
mod metrics;
mod routes;

pub(crate) use self::{connection::has_controller, routes::Refusal};
use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::Router;
use listenfd::ListenFd;
use sd_notify::NotifyState;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use windlass_shared::{finding::Finding, pki, wire::AGENT_PORT};

pub use self::machine::Machine;
use self::{handshakes::Handshakes, machine::Local};
use crate::{
    host::{HostError, paths},
    identity::{self, Identity},
    network,
    observe::Observer,
    operations::Gate,
    relay::{self, Relay},
    state::Store,
};

const BACKLOG: i32 = 1024;
/// Out of descriptors, `accept` fails at once until one is closed.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub struct Agent<M> {
    pub identity: Identity,
    pub gate: Gate,
    pub machine: Arc<M>,
}

/// Serves until the process is ended, which is safe at any moment.
pub async fn serve(metrics_at: SocketAddr) -> Result<(), Finding> {
    let listener = listen().map_err(HostError::io("listen on port", AGENT_PORT.to_string()))?;
    let key = identity::key()?;
    let store = Store::open(paths::STATE)?;
    let gate = Gate::new(store.clone());
    let identity = Identity::load(Path::new("/"), store, key).await?;
    let machine = Arc::new(Local { observer: Observer::new(gate.clone()), gate: gate.clone() });

    let warming = machine.clone();
    tokio::spawn(async move { warming.observer.versions().await });
    crate::network::mesh::key::make()?;
    tokio::spawn(crate::network::mesh::keep());
    crate::upkeep::spawn(&gate);
    tokio::spawn(metrics::serve(metrics_at, machine.clone()));
    tokio::spawn(feed_watchdog());
    notify(NotifyState::Ready);

    Agent { identity, gate, machine }.serve(listener).await;
    Ok(())
}

impl<M: Machine> Agent<M> {
    /// Never returns.
    pub async fn serve(self, listener: TcpListener) {
        let agent = Arc::new(self);
        let router = routes::router(agent.clone());
        tokio::join!(agent.dial_in(router.clone()), agent.accept(listener, router));
    }

    async fn dial_in(self: &Arc<Self>, router: Router) {
        let Some(settings) = self.identity.dial_in() else { return };
        let agent = self.clone();
        let serve = move |stream| connection::accept(stream, agent.identity.tls(), router.clone());
        match pki::dial_in_tls(self.identity.controller_ca()) {
            Ok(tls) => relay::stay_reachable(settings, Arc::new(tls), network::relays, serve).await,
            Err(error) => tracing::warn!("the agent cannot dial in: {error}"),
        }
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener, router: Router) {
        let (mut handshakes, relay) = (Handshakes::default(), Relay::default());
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    // This fails only for a connection that is already gone.
                    let _ = stream.set_nodelay(true);
                    let (agent, relay, router) = (self.clone(), relay.clone(), router.clone());
                    handshakes.begin(peer.ip(), async move {
                        if let Err(error) = arrival::admit(stream, &agent, relay, router).await {
                            tracing::debug!("refused {peer}: {error}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }
}

fn listen() -> io::Result<TcpListener> {
    let listener = match ListenFd::from_env().take_tcp_listener(0)? {
        Some(handed_on) => handed_on,
        // A kernel may have been booted without IPv6.
        None => bind((Ipv6Addr::UNSPECIFIED, AGENT_PORT).into())
            .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, AGENT_PORT).into()))?,
    };
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Runs on the thread that serves, so a stuck server goes unfed.
async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(NotifyState::Watchdog);
        tokio::time::sleep(limit / 3).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
