//! Connections: how many, for how long, and their TLS.

use std::{
    collections::HashMap,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;

use super::Problem;
use crate::link::Stream;

const MAX_CONNECTIONS: usize = 4096;
const MAX_FROM_ONE_ADDRESS: usize = 1024;
/// For a client that reads nothing of its answer.
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// For a handshake, for a request's headers, and between requests.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(2);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// Out of descriptors, `accept` fails at once until one is closed.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct Peer(pub IpAddr);

/// Reads its files again when they change, so that a renewal needs no restart.
pub struct Tls {
    files: [PathBuf; 2],
    written: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Tls {
    pub fn load(certificate: PathBuf, key: PathBuf) -> Result<Self, Problem> {
        let files = [certificate, key];
        Ok(Self { written: written(&files), acceptor: read(&files).map_err(Problem::bad_request)?, files })
    }

    fn current(&mut self) -> TlsAcceptor {
        let now = written(&self.files);
        if std::mem::replace(&mut self.written, now) != now {
            match read(&self.files) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("the earlier certificate stays: {error}"),
            }
        }
        self.acceptor.clone()
    }
}

fn written(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| file.metadata().and_then(|it| it.modified()).ok())
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<TlsAcceptor, String> {
    let unusable = |path: &Path, error: &dyn std::error::Error| format!("cannot use {}: {error}", path.display());
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unusable(certificate, &error))?;
    let its_key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
    let versions =
        ServerConfig::builder_with_provider(windlass_shared::pki::provider()).with_safe_default_protocol_versions();
    let config = versions.map_err(|error| error.to_string())?.with_no_client_auth().with_single_cert(chain, its_key);
    Ok(Arc::new(config.map_err(|error| unusable(certificate, &error))?).into())
}

/// Each open connection holds its address's `Arc`.
#[derive(Default)]
struct Places(HashMap<IpAddr, Arc<()>>);

impl Places {
    fn take(&mut self, address: IpAddr) -> Option<Arc<()>> {
        let open = |place: &Arc<()>| Arc::strong_count(place) - 1;
        self.0.retain(|_, place| open(place) > 0);
        let all: usize = self.0.values().map(open).sum();
        let place = self.0.entry(address).or_default();
        (all < MAX_CONNECTIONS && open(place) < MAX_FROM_ONE_ADDRESS).then(|| place.clone())
    }
}

pub(super) async fn accept(listener: TcpListener, mut tls: Option<Tls>, router: Router) {
    let mut places = Places::default();
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            }
        };
        let Some(place) = places.take(peer.ip()) else { continue };
        // Without it, small event lines wait for delayed acknowledgements. It fails only for a connection that is gone.
        stream.set_nodelay(true).ok();
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(STALL_LIMIT));
        let stream = Box::pin(stream);
        let (tls, router, peer) = (tls.as_mut().map(Tls::current), router.clone(), Peer(peer.ip().to_canonical()));
        tokio::spawn(async move {
            let _place = place;
            let mut stream: Box<dyn Stream> = match tls {
                Some(tls) => Box::new(timeout(IDLE_LIMIT, tls.accept(stream)).await.ok()?.ok()?),
                None => Box::new(stream),
            };
            let router = TowerToHyperService::new(router);
            let service = service_fn(|mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer);
                router.call(request)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(MAX_HEADER_BYTES);
            http.serve_connection(TokioIo::new(&mut stream), service).await.ok()?;
            // Closing on a refused upload would reset the connection, and its client would never read why.
            timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_all_connections_and_a_closed_one_frees_its_place() {
        let mut places = Places::default();
        let mut fill = |last: u8| Vec::from_iter(std::iter::from_fn(|| places.take([192, 0, 2, last].into())));
        let mut held = [1, 2, 3, 4, 5].map(&mut fill);
        assert_eq!(held.each_ref().map(Vec::len), [1024, 1024, 1024, 1024, 0]);

        held[0].pop();
        assert_eq!(fill(5).len(), 1);
    }
}
