//! Enrolment tokens. The secret never crosses the network: an agent proves that it has it.

use std::str::FromStr;

use ring::hmac;

use super::{ChannelBinding, PkiError, PublicKey};
use crate::{
    secret::{Secret, random_hex},
    wire::TokenProof,
};

#[derive(Clone, Debug)]
pub struct Token {
    pub id: String,
    pub secret: Secret,
}

impl Token {
    pub fn generate() -> Self {
        Self { id: random_hex(6), secret: Secret::new(random_hex(32)) }
    }

    /// The form that user-data holds.
    pub fn text(&self) -> Secret {
        Secret::new(format!("{}.{}", self.id, self.secret.expose()))
    }

    pub fn prove(&self, key: &PublicKey, channel: &ChannelBinding) -> TokenProof {
        TokenProof { token_id: self.id.clone(), mac: hex::encode(hmac::sign(&self.mac_key(), &message(key, channel))) }
    }

    pub fn accepts(&self, proof: &TokenProof, key: &PublicKey, channel: &ChannelBinding) -> bool {
        hex::decode(&proof.mac).is_ok_and(|mac| hmac::verify(&self.mac_key(), &message(key, channel), &mac).is_ok())
    }

    fn mac_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.secret.expose().as_bytes())
    }
}

fn message(key: &PublicKey, channel: &ChannelBinding) -> Vec<u8> {
    [&channel.0, key.0.as_bytes()].concat()
}

impl FromStr for Token {
    type Err = PkiError;

    fn from_str(text: &str) -> Result<Self, PkiError> {
        let (id, secret) = text.trim().split_once('.').ok_or(PkiError::Token)?;
        Ok(Self { id: id.to_owned(), secret: Secret::new(secret) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_secret_key_and_channel() {
        let token = Token::generate();
        let (key, channel) = (PublicKey("a".into()), ChannelBinding([1; 32]));
        let proof = token.text().expose().parse::<Token>().unwrap().prove(&key, &channel);
        assert!(token.accepts(&proof, &key, &channel));
        assert!(!token.accepts(&proof, &PublicKey("b".into()), &channel));
        assert!(!token.accepts(&proof, &key, &ChannelBinding([2; 32])));
        assert!(!Token::generate().accepts(&proof, &key, &channel));
    }
}
