//! Mutual TLS and HTTP over any byte stream, whoever dialled.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{Extension, Router};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use windlass_shared::pki::ChannelBinding;

pub const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Finds a controller that has vanished without closing.
const PING_INTERVAL: Duration = Duration::from_secs(30);

static CONTROLLERS: AtomicUsize = AtomicUsize::new(0);

pub fn has_controller() -> bool {
    CONTROLLERS.load(Ordering::Relaxed) > 0
}

/// Returns once the client is known to be a controller, which is then served in a task of its own.
pub async fn accept<S>(stream: S, tls: Arc<ServerConfig>, router: Router) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    serve(tokio::time::timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(tls).accept(stream)).await??, router)
}

/// For a stream whose client has shown a controller's certificate.
pub fn serve<S>(stream: TlsStream<S>, router: Router) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let channel = ChannelBinding::of(stream.get_ref().1).map_err(io::Error::other)?;
    let service = TowerToHyperService::new(router.layer(Extension(channel)));
    CONTROLLERS.fetch_add(1, Ordering::Relaxed);
    tokio::spawn(async move {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new());
        http.http2().timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
        if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("a connection ended: {error}");
        }
        CONTROLLERS.fetch_sub(1, Ordering::Relaxed);
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_rustls::TlsConnector;
    use windlass_shared::pki::{Authority, DAY, PrivateKey, agent_tls, controller_tls};

    use super::*;

    fn authority() -> Authority {
        Authority::new("test", PrivateKey::generate().unwrap(), DAY).unwrap()
    }

    async fn request(trusted: &Authority, caller: &Authority) -> io::Result<String> {
        let key = PrivateKey::generate().unwrap();
        let tls = Arc::new(agent_tls(&trusted.certificate, &key.self_signed().unwrap(), &key).unwrap());
        let router = Router::new().route("/", axum::routing::get(async |_: Extension<ChannelBinding>| "served"));
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(accept(far, tls, router));

        let connector = TlsConnector::from(Arc::new(controller_tls(caller).unwrap()));
        let mut stream = connector.connect("agent".try_into().unwrap(), near).await?;
        assert_eq!(stream.get_ref().1.negotiated_key_exchange_group().unwrap().name(), rustls::NamedGroup::X25519);
        stream.write_all(b"GET / HTTP/1.1\r\nhost: agent\r\nconnection: close\r\n\r\n").await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    }

    #[tokio::test]
    async fn only_the_trusted_controller_is_served() {
        let trusted = authority();
        assert!(request(&trusted, &trusted).await.unwrap().ends_with("served"));
        assert!(request(&trusted, &authority()).await.is_err());
    }
}
