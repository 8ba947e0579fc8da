//! A cluster's certificate authorities, of the kind that its ClusterConfiguration asks for.

use std::time::Duration;

use jiff::SignedDuration;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use windlass_shared::{
    pki::{KubernetesAuthorities, PkiError, PrivateKey, YEAR},
    secret::Secret,
    spec::ClusterSpec,
};

use super::field;
use crate::error::Error;

/// Blocks for seconds where the file asks for RSA.
pub fn new_authorities(spec: &ClusterSpec) -> Result<KubernetesAuthorities, Error> {
    let algorithm = field(&spec.documents.cluster, &["encryptionAlgorithm"]).as_str();
    let keys = [new_key(algorithm)?, new_key(algorithm)?, new_key(algorithm)?, new_key(algorithm)?];
    Ok(KubernetesAuthorities::new(keys, period(spec, "caCertificateValidityPeriod").unwrap_or(10 * YEAR))?)
}

pub fn certificate_lifetime(spec: &ClusterSpec) -> Duration {
    period(spec, "certificateValidityPeriod").unwrap_or(YEAR)
}

fn period(spec: &ClusterSpec, name: &str) -> Option<Duration> {
    Some(field(&spec.documents.cluster, &[name]).as_str()?.parse::<SignedDuration>().ok()?.unsigned_abs())
}

fn new_key(algorithm: Option<&str>) -> Result<PrivateKey, Error> {
    let rsa_bits = algorithm.and_then(|name| name.strip_prefix("RSA-")?.parse().ok());
    let pem = match (rsa_bits, algorithm) {
        (Some(bits), _) => {
            let key = rsa::PrivateKey::new(&mut rand::rng(), bits).map_err(|error| Error::Rsa(error.to_string()))?;
            key.to_pkcs8_pem(LineEnding::LF).map_err(|error| Error::Rsa(error.to_string()))?.to_string()
        }
        (None, Some("ECDSA-P384")) => {
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).map_err(PkiError::from)?.serialize_pem()
        }
        (None, _) => return Ok(PrivateKey::generate()?),
    };
    Ok(PrivateKey(Secret::new(pem)))
}
