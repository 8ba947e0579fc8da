//! SHA-256 digests, which stand for files and settings when two sides compare them.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(pattern = "^[0-9a-fA-F]{64}$")]
#[serde(transparent)]
pub struct Digest(String);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes)))
    }

    pub fn of_reader(reader: impl Read) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(64 << 10, reader);
        let mut context = ring::digest::Context::new(&ring::digest::SHA256);
        while let chunk @ [_, ..] = reader.fill_buf()? {
            let length = chunk.len();
            context.update(chunk);
            reader.consume(length);
        }
        Ok(Self(hex::encode(context.finish())))
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let is_digest = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_digest.then(|| Self(text.to_ascii_lowercase()))
    }

    /// The digest of a value's JSON form, so its maps must be ordered ones.
    pub fn of(value: &impl Serialize) -> Self {
        Self::of_bytes(&serde_json::to_vec(value).expect("wire types have string keys"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
