//! The client against a TLS server on loopback.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::TcpListener;
use windlass_shared::{pki, wire::KubeVerb};

use super::Client;

type Identity = rcgen::CertifiedKey<rcgen::KeyPair>;

fn identity() -> Identity {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

/// Answers with the request's method, path and content type, and counts its connections.
async fn serve(identity: &Identity) -> (SocketAddr, Arc<AtomicUsize>) {
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(pki::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let served = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let connections = served.1.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            connections.fetch_add(1, Ordering::Relaxed);
            let Ok(stream) = acceptor.accept(stream).await else { continue };
            let echo = service_fn(|request: Request<Incoming>| async move {
                let line = format!("{} {} {:?}", request.method(), request.uri(), request.headers()["content-type"]);
                Ok::<_, Infallible>(Response::new(line))
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), echo));
        }
    });
    served
}

/// The CA is embedded; the client's certificate and key share one file beside the kubeconfig.
fn client(trusted: &Identity, server: SocketAddr) -> Client {
    let (folder, own) = (tempfile::tempdir().unwrap(), identity());
    std::fs::write(folder.path().join("own.pem"), own.cert.pem() + &own.signing_key.serialize_pem()).unwrap();
    let ca = STANDARD.encode(trusted.cert.pem());
    let config = format!(
        "current-context: a@b\n\
         contexts: [{{name: a@b, context: {{cluster: b, user: a}}}}]\n\
         clusters: [{{name: b, cluster: {{server: 'https://{server}', certificate-authority-data: {ca}}}}}]\n\
         users: [{{name: a, user: {{client-certificate: own.pem, client-key: own.pem}}}}]\n"
    );
    std::fs::write(folder.path().join("config"), config).unwrap();
    Client::from_kubeconfig(folder.path().join("config"), None).unwrap()
}

#[tokio::test]
async fn calls_share_a_connection() {
    let genuine = identity();
    let (address, connections) = serve(&genuine).await;
    let client = client(&genuine, address);

    assert!(client.readyz().await.ready);
    let answer = client.call(KubeVerb::Patch, "/api/v1/nodes/a?x=1", None).await.unwrap();

    assert_eq!(answer, (200, r#"PATCH /api/v1/nodes/a?x=1 "application/merge-patch+json""#.into()));
    assert_eq!(connections.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_server_that_the_ca_did_not_sign_fails_the_tls_check() {
    let (address, _) = serve(&identity()).await;
    assert_eq!(client(&identity(), address).readyz().await.failing[0].check, "tls");
}
