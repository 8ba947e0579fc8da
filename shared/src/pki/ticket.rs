//! Tickets let a host wait at a relay. They are signed, so a relay needs no list; they admit nobody to a cluster.

use rcgen::SigningKey;
use ring::signature::{ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use super::{Authority, PkiError, key::parse_certificate};
use crate::{
    name::HostId,
    secret::{Secret, random_hex},
};

/// No certificate starts like this, so a signature over the one is never good for the other.
const DOMAIN: &str = "windlass relay ticket\0";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(transparent)]
pub struct TicketId(pub String);

impl TicketId {
    pub fn random() -> Self {
        Self(random_hex(12))
    }

    /// Of the ticket that a host gets as it enrols. Unlike the first one, it is in no user-data.
    pub fn of_host(host: &HostId) -> Self {
        Self(host.0.clone())
    }

    fn message(&self) -> Vec<u8> {
        [DOMAIN, &self.0].concat().into_bytes()
    }
}

/// `ID.SIGNATURE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(transparent)]
pub struct Ticket(pub Secret);

impl Ticket {
    pub fn new(id: &TicketId, authority: &Authority) -> Result<Self, PkiError> {
        let signature = authority.key.parse()?.sign(&id.message())?;
        Ok(Self(Secret::new(format!("{}.{}", id.0, hex::encode(signature)))))
    }

    /// Its id, if one of those CAs has signed it.
    pub fn verify(&self, ca_pem: &str) -> Option<TicketId> {
        let (id, signature) = self.0.expose().split_once('.')?;
        let id = TicketId(id.to_owned());
        let key = |ca: CertificateDer| Some(parse_certificate(&ca).ok()?.public_key().subject_public_key.data.to_vec());
        let keys: Vec<_> = CertificateDer::pem_slice_iter(ca_pem.as_bytes()).flatten().filter_map(key).collect();
        let (message, signature) = (id.message(), hex::decode(signature).ok()?);
        // An older state has a P-384 CA.
        let verifies =
            |curve| keys.iter().any(|key| UnparsedPublicKey::new(curve, key).verify(&message, &signature).is_ok());
        (verifies(&ECDSA_P256_SHA256_ASN1) || verifies(&ECDSA_P384_SHA384_ASN1)).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{DAY, PrivateKey};

    #[test]
    fn a_ticket_holds_for_one_id_and_authority() {
        let [ours, other] = [(); 2].map(|()| Authority::new("test", PrivateKey::generate().unwrap(), DAY).unwrap());
        let id = TicketId::random();
        let ticket = Ticket::new(&id, &ours).unwrap();
        assert_eq!(ticket.verify(&ours.certificate), Some(id.clone()));
        assert_eq!(ticket.verify(&other.certificate), None);
        let p384 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap().serialize_pem();
        let older = Authority::new("test", PrivateKey(Secret::new(p384)), DAY).unwrap();
        assert_eq!(Ticket::new(&id, &older).unwrap().verify(&older.certificate), Some(id.clone()));
        for text in [format!("0{}", ticket.0.expose()), format!("{}.", id.0), id.0, String::new()] {
            assert_eq!(Ticket(Secret::new(text)).verify(&ours.certificate), None);
        }
    }
}
