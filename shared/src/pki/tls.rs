//! TLS 1.3 between controller and agent. Neither side looks at an address, so it runs over any byte stream.

use std::{sync::Arc, time::Duration};

use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{CryptoProvider, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{Authority, CONTROLLER_NAME, DAY, PkiError, PrivateKey, Subject, key::parse_certificate};
use crate::wire::relay::{CALL_ALPN, PARK_ALPN};

/// Secret material of one TLS connection, equal at both of its ends and on no other connection.
#[derive(Clone)]
pub struct ChannelBinding(pub(super) [u8; 32]);

impl ChannelBinding {
    pub fn of<Side>(connection: &rustls::ConnectionCommon<Side>) -> Result<Self, PkiError> {
        Ok(Self(connection.export_keying_material([0; 32], b"EXPORTER-windlass-enrolment", None)?))
    }
}

/// The one crypto provider of the workspace.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but keeps the agent small")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// An agent picks P-384 whenever that is offered, and it would be most of the cost of a `status`.
fn towards_agents() -> Arc<CryptoProvider> {
    let mut provider = Arc::unwrap_or_clone(provider());
    provider.kx_groups.retain(|group| group.name() == rustls::NamedGroup::X25519);
    Arc::new(provider)
}

/// reqwest takes the process's default provider. Installing fails only when there already is one.
pub fn install_provider() {
    Arc::unwrap_or_clone(provider()).install_default().ok();
}

pub fn roots(ca_pem: &[u8]) -> Result<RootCertStore, PkiError> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca_pem) {
        roots.add(certificate?)?;
    }
    Ok(roots)
}

/// Lets in only a client with the controller's role, signed by `ca_pem`.
pub fn agent_tls(ca_pem: &str, certificate: &str, key: &PrivateKey) -> Result<ServerConfig, PkiError> {
    let signed_by_ca =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots(ca_pem.as_bytes())?), provider()).build()?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(ControllersOnly(signed_by_ca)))
        .with_single_cert(vec![CertificateDer::from_pem_slice(certificate.as_bytes())?], der(key)?)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), CALL_ALPN.to_vec()];
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// For a relay, towards workers. They have no certificate yet, and show a ticket instead.
pub fn parking_tls(certificate: &str, key: &PrivateKey) -> Result<ServerConfig, PkiError> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![CertificateDer::from_pem_slice(certificate.as_bytes())?], der(key)?)?;
    config.alpn_protocols = vec![PARK_ALPN.to_vec()];
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// For a worker, which shows its ticket only to an agent that `ca_pem` has enrolled.
pub fn dial_in_tls(ca_pem: &str) -> Result<ClientConfig, PkiError> {
    let verifier = EnrolledAgent { roots: roots(ca_pem.as_bytes())?, holder: KeyHolder(provider()) };
    let mut config = ClientConfig::builder_with_provider(towards_agents())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![PARK_ALPN.to_vec()];
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

/// Presents a fresh controller certificate whose key is never stored.
///
/// The handshake proves only that the agent holds the key that it shows. The caller must compare that key with the
/// pinned one, or enrol it, before it sends anything else.
pub fn controller_tls(authority: &Authority) -> Result<ClientConfig, PkiError> {
    let key = PrivateKey::generate()?;
    let certificate = authority.sign(Subject::Controller, &key.public_key()?, 7 * DAY)?;
    let mut config = ClientConfig::builder_with_provider(towards_agents())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(KeyHolder(provider())))
        .with_client_auth_cert(vec![CertificateDer::from_pem_slice(certificate.as_bytes())?], der(&key)?)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

/// Learns an agent's key, and is then turned away. Its first message is longer than `bytes`.
pub fn tracing_tls(bytes: usize) -> Result<ClientConfig, PkiError> {
    const FILLER: [u8; 63] = [b'-'; 63];
    let mut config = ClientConfig::builder_with_provider(towards_agents())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(KeyHolder(provider())))
        .with_no_client_auth();
    config.alpn_protocols = vec![FILLER.to_vec(); bytes / (FILLER.len() + 1)];
    config.alpn_protocols.push(b"h2".to_vec());
    Ok(config)
}

fn der(key: &PrivateKey) -> Result<PrivateKeyDer<'static>, PkiError> {
    Ok(PrivateKeyDer::from_pem_slice(key.pem().as_bytes())?)
}

type Signed = Result<HandshakeSignatureValid, Error>;

fn no_tls12() -> Signed {
    Err(rustls::PeerIncompatible::Tls12NotOffered.into())
}

#[derive(Debug)]
struct ControllersOnly(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for ControllersOnly {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.0.verify_client_cert(certificate, intermediates, now)?;
        let role = ServerName::try_from(CONTROLLER_NAME).expect("a constant DNS name");
        rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, &role)?;
        Ok(verified)
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        no_tls12()
    }

    fn verify_tls13_signature(&self, text: &[u8], by: &CertificateDer<'_>, with: &DigitallySignedStruct) -> Signed {
        self.0.verify_tls13_signature(text, by, with)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[derive(Debug)]
struct KeyHolder(Arc<CryptoProvider>);

impl ServerCertVerifier for KeyHolder {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        no_tls12()
    }

    fn verify_tls13_signature(&self, text: &[u8], by: &CertificateDer<'_>, with: &DigitallySignedStruct) -> Signed {
        verify_tls13_signature(text, by, with, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

/// Ignores dates: only `apply` renews a relay's certificate, and `status` must reach the workers until then.
#[derive(Debug)]
struct EnrolledAgent {
    roots: RootCertStore,
    holder: KeyHolder,
}

impl ServerCertVerifier for EnrolledAgent {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = parse_certificate(certificate).map_err(|_| rustls::CertificateError::BadEncoding)?;
        let start = Duration::from_secs(parsed.validity().not_before.timestamp().unsigned_abs());
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(certificate)?,
            &self.roots,
            &[],
            UnixTime::since_unix_epoch(start),
            self.holder.0.signature_verification_algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        no_tls12()
    }

    fn verify_tls13_signature(&self, text: &[u8], by: &CertificateDer<'_>, with: &DigitallySignedStruct) -> Signed {
        self.holder.verify_tls13_signature(text, by, with)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.holder.supported_verify_schemes()
    }
}
