//! Keeps secrets in a shared database unreadable: ChaCha20-Poly1305, with a random nonce after the tag.

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use windlass_shared::secret::Secret;

use crate::error::Error;

#[derive(Clone)]
pub(super) struct Seal(LessSafeKey);

impl Seal {
    pub fn new(key: &Secret) -> Result<Self, Error> {
        let bytes = hex::decode(key.expose().trim_start_matches('\u{feff}').trim()).unwrap_or_default();
        let wrong =
            |_| Error::Setting("the seal key is not 64 hex digits\nhint: `openssl rand -hex 32` makes one".into());
        Ok(Self(LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &bytes).map_err(wrong)?)))
    }

    pub fn close(&self, place: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let sealed = self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(place), &mut bytes);
        sealed.expect("nothing stored comes near the cipher's limit");
        bytes.extend(nonce);
        bytes
    }

    pub fn open(&self, place: &str, mut bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
        let broken = || Error::BrokenSeal(place.to_owned());
        let (sealed, nonce) = bytes.split_last_chunk_mut().ok_or_else(broken)?;
        let opened = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(place), sealed);
        let length = opened.map_err(|_| broken())?.len();
        bytes.truncate(length);
        Ok(bytes)
    }

    pub fn close_text(&self, place: &str, text: &str) -> String {
        STANDARD.encode(self.close(place, text.into()))
    }

    pub fn open_text(&self, place: &str, stored: &str) -> Result<String, Error> {
        let bytes = self.open(place, STANDARD.decode(stored).unwrap_or_default())?;
        String::from_utf8(bytes).map_err(|_| Error::BrokenSeal(place.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seal(key: &str) -> Seal {
        Seal::new(&Secret::new(key)).unwrap()
    }

    /// Made with Python's `cryptography`. Stored seals must stay readable.
    #[test]
    fn the_format_stays_as_it_is() {
        let stored = "oVXkjbjKUamMrCePv6WL0HKcIzsk9gABAgMEBQYHCAkKCw==";
        assert_eq!(seal(&"ab".repeat(32)).open_text("clusters a", stored).unwrap(), "secret");
    }

    #[test]
    fn a_text_opens_only_whole_with_its_key_and_in_its_place() {
        let ours = seal(&"ab".repeat(32));
        let stored = ours.close_text("clusters a", "secret");

        assert_eq!(
            seal(&format!("\u{feff}{}\r\n", "AB".repeat(32))).open_text("clusters a", &stored).unwrap(),
            "secret"
        );
        assert_ne!(ours.close_text("clusters a", "secret"), stored);
        assert!(seal(&"ac".repeat(32)).open_text("clusters a", &stored).is_err());
        assert!(ours.open_text("clusters b", &stored).is_err());
        assert!((0..stored.len()).all(|length| ours.open_text("clusters a", &stored[..length]).is_err()));
        assert!(Seal::new(&Secret::new("password")).is_err());
    }
}
