//! Key pairs, and what can be read off a certificate.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use rcgen::PublicKeyData;
use rustls::pki_types::{
    CertificateDer, CertificateSigningRequestDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject,
};
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate, X509CertificationRequest};

use super::PkiError;
use crate::secret::Secret;

/// A SubjectPublicKeyInfo in base64. An agent is known by this.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(transparent)]
pub struct PublicKey(pub String);

impl PublicKey {
    pub fn of_certificate(certificate: &CertificateDer<'_>) -> Result<Self, PkiError> {
        let parsed = rustls::server::ParsedCertificate::try_from(certificate)?;
        Ok(Self(STANDARD.encode(parsed.subject_public_key_info())))
    }

    /// Passes over what cannot be read.
    pub fn all_in(pem: &[u8]) -> Vec<Self> {
        CertificateDer::pem_slice_iter(pem).flatten().flat_map(|each| Self::of_certificate(&each)).collect()
    }

    pub(super) fn parse(&self) -> Result<rcgen::SubjectPublicKeyInfo, PkiError> {
        let der = STANDARD.decode(&self.0).map_err(|error| PkiError::Certificate(error.to_string()))?;
        Ok(rcgen::SubjectPublicKeyInfo::from_der(&der)?)
    }
}

/// A PKCS #8 key in PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PrivateKey(pub Secret);

impl PrivateKey {
    /// ECDSA P-256, which takes microseconds where RSA takes a large part of a second.
    pub fn generate() -> Result<Self, PkiError> {
        Ok(Self(Secret::new(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem())))
    }

    /// Also takes the older forms in which kubeadm writes keys.
    pub fn from_any_pem(pem: &str) -> Result<Self, PkiError> {
        const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
        const P256: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
        const P384: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x05\x2b\x81\x04\x00\x22";
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())?;
        let wrapped = [RSA, P256, P384]
            .map(|algorithm| der(0x30, &[der(0x02, &[0]), der(0x30, algorithm), der(0x04, key.secret_der())].concat()));
        let mut forms = [key.secret_der()].into_iter().chain(wrapped.iter().map(Vec::as_slice));
        let pair = forms.find_map(|form| rcgen::KeyPair::try_from(&PrivatePkcs8KeyDer::from(form)).ok());
        Ok(Self(Secret::new(pair.ok_or(rcgen::Error::CouldNotParseKeyPair)?.serialize_pem())))
    }

    pub fn pem(&self) -> &str {
        self.0.expose()
    }

    pub fn public_key(&self) -> Result<PublicKey, PkiError> {
        Ok(PublicKey(STANDARD.encode(self.parse()?.subject_public_key_info())))
    }

    pub fn public_key_pem(&self) -> Result<String, PkiError> {
        Ok(self.parse()?.public_key_pem())
    }

    /// What an agent presents until it is enrolled.
    pub fn self_signed(&self) -> Result<String, PkiError> {
        Ok(rcgen::CertificateParams::default().self_signed(&self.parse()?)?.pem())
    }

    pub(super) fn parse(&self) -> Result<rcgen::KeyPair, PkiError> {
        Ok(rcgen::KeyPair::from_pem(self.pem())?)
    }
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = match (content.len() as u16).to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], content].concat()
}

/// Of the first certificate in `pem`.
pub fn common_name(pem: &[u8]) -> Option<String> {
    let der = CertificateDer::from_pem_slice(pem).ok()?;
    Some(parse_certificate(&der).ok()?.subject().iter_common_name().next()?.as_str().ok()?.to_owned())
}

/// What a certificate request asks to be known as.
#[derive(Debug, Default, PartialEq)]
pub struct Requested {
    pub common_names: Vec<String>,
    pub hosts: Vec<String>,
    pub ips: Vec<IpAddr>,
}

impl Requested {
    /// Absent if it cannot be read, or asks for any other kind of name.
    pub fn read(pem: &[u8]) -> Option<Self> {
        let der = CertificateSigningRequestDer::from_pem_slice(pem).ok()?;
        let request = X509CertificationRequest::from_der(&der).ok()?.1;
        let names = request.certification_request_info.subject.iter_common_name();
        let common_names = names.map(|name| name.as_str().ok().map(str::to_owned)).collect::<Option<_>>()?;
        let mut found = Self { common_names, ..Self::default() };
        for extension in request.requested_extensions().into_iter().flatten() {
            let ParsedExtension::SubjectAlternativeName(names) = extension else { continue };
            for name in &names.general_names {
                match name {
                    GeneralName::DNSName(host) => found.hosts.push((*host).to_owned()),
                    GeneralName::IPAddress(bytes) if bytes.len() == 4 => {
                        found.ips.push(<[u8; 4]>::try_from(*bytes).ok()?.into())
                    }
                    GeneralName::IPAddress(bytes) => found.ips.push(<[u8; 16]>::try_from(*bytes).ok()?.into()),
                    _ => return None,
                }
            }
        }
        Some(found)
    }
}

pub(super) fn parse_certificate(der: &[u8]) -> Result<X509Certificate<'_>, PkiError> {
    Ok(x509_parser::parse_x509_certificate(der).map_err(|error| PkiError::Certificate(error.to_string()))?.1)
}

/// When the first certificate in `pem` starts and stops being valid.
pub fn validity(pem: &[u8]) -> Result<std::ops::Range<Timestamp>, PkiError> {
    let der = CertificateDer::from_pem_slice(pem)?;
    let certificate = parse_certificate(&der)?;
    let at = |time: x509_parser::time::ASN1Time| {
        // Year 9999, which stands for "never", is just past jiff's range.
        Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
    };
    Ok(at(certificate.validity().not_before)..at(certificate.validity().not_after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_is_on_the_curve_that_clusters_name() {
        assert_eq!(PrivateKey::generate().unwrap().parse().unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}
