//! What identifies an agent binary.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use windlass_shared::digest::Digest;

pub const MAX_AGENT_BYTES: usize = 64 << 20;

/// Spelt as `uname -m` prints it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, utoipa::ToSchema,
)]
#[schema(as = AgentArch)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Arch {
    X86_64,
    Aarch64,
    Ppc64le,
    Riscv64,
    S390x,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidAgent {
    #[error("an agent may have at most {} MiB", MAX_AGENT_BYTES >> 20)]
    TooLarge,
    #[error("not a 64-bit Linux program (ELF)")]
    NotElf,
    #[error("built for an architecture that windlass does not know (ELF machine {0})")]
    UnknownArch(u16),
    #[error("two different agents are for {0}; give one for each architecture")]
    SameArch(Arch),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pin {
    pub arch: Arch,
    pub sha256: Digest,
    pub size: usize,
}

impl Pin {
    pub fn of(binary: &[u8]) -> Result<Self, InvalidAgent> {
        if binary.len() > MAX_AGENT_BYTES {
            return Err(InvalidAgent::TooLarge);
        }
        Ok(Self { arch: arch_of(binary)?, sha256: Digest::of_bytes(binary), size: binary.len() })
    }
}

fn arch_of(binary: &[u8]) -> Result<Arch, InvalidAgent> {
    const CLASS_64: u8 = 2;
    const LITTLE_ENDIAN: u8 = 1;
    let Some(&[0x7f, b'E', b'L', b'F', CLASS_64, order, .., first, second]) = binary.first_chunk::<20>() else {
        return Err(InvalidAgent::NotElf);
    };
    let little = order == LITTLE_ENDIAN;
    match (u16::from_le_bytes(if little { [first, second] } else { [second, first] }), little) {
        (62, true) => Ok(Arch::X86_64),
        (183, true) => Ok(Arch::Aarch64),
        (21, true) => Ok(Arch::Ppc64le),
        (243, true) => Ok(Arch::Riscv64),
        (22, false) => Ok(Arch::S390x),
        (machine, _) => Err(InvalidAgent::UnknownArch(machine)),
    }
}

/// At most one agent for each architecture.
#[derive(Debug, Default, Serialize)]
pub struct Pins(BTreeMap<Arch, Pin>);

impl Pins {
    pub fn all(&self) -> Vec<Pin> {
        self.0.values().cloned().collect()
    }

    pub fn add(&mut self, pin: Pin) -> Result<(), InvalidAgent> {
        let held = self.0.entry(pin.arch).or_insert_with(|| pin.clone());
        if *held == pin { Ok(()) } else { Err(InvalidAgent::SameArch(pin.arch)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(order: u8, machine: [u8; 2]) -> Vec<u8> {
        [b"\x7fELF\x02".as_slice(), &[order], &[0; 12], &machine].concat()
    }

    #[test]
    fn the_header_gives_the_architecture() {
        assert_eq!(arch_of(&header(1, [62, 0])).unwrap().to_string(), "x86_64");
        assert_eq!(arch_of(&header(1, [183, 0])), Ok(Arch::Aarch64));
        assert_eq!(arch_of(&header(2, [0, 22])), Ok(Arch::S390x));
        assert_eq!(arch_of(&header(2, [0, 21])), Err(InvalidAgent::UnknownArch(21)));
        assert_eq!(arch_of(&header(1, [62, 0])[..19]), Err(InvalidAgent::NotElf));
        assert_eq!(arch_of(b"#!/bin/sh\nexec something else\n"), Err(InvalidAgent::NotElf));
    }

    #[test]
    fn one_architecture_takes_one_agent() {
        let binary = header(1, [62, 0]);
        let mut pins = Pins::default();
        pins.add(Pin::of(&binary).unwrap()).unwrap();
        pins.add(Pin::of(&binary).unwrap()).unwrap();
        let other = Pin::of(&[binary, vec![0]].concat()).unwrap();
        assert_eq!(pins.add(other), Err(InvalidAgent::SameArch(Arch::X86_64)));
    }
}
