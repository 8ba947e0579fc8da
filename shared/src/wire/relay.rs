//! How the controller reaches a worker that has no inbound port: through a control plane's agent.
//!
//! The worker opens TLS with [`PARK_ALPN`], sends its ticket as a line, and waits for a call. The controller opens
//! mutual TLS with [`CALL_ALPN`] and sends ticket ids as a line, the preferred one first. After the worker's
//! [`Signal::Answer`] the relay copies bytes, and the two ends go on as if the controller had dialled the worker.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{name::Name, pki::Ticket, spec::Address};

pub const PARK_ALPN: &[u8] = b"windlass-park/1";
pub const CALL_ALPN: &[u8] = b"windlass-call/1";
pub const MAX_TICKETS_IN_A_CALL: usize = 8;
/// The longest that a worker waits before it tries a relay again.
pub const MAX_REDIAL_PAUSE: Duration = Duration::from_secs(5);

/// What a worker needs to dial in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DialIn {
    pub cluster: Name,
    pub node: Name,
    pub relays: Vec<Address>,
    pub ticket: Ticket,
}

/// One byte on the wire. `systemd/receive-agent.py` knows the first three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[repr(u8)]
pub enum Signal {
    #[strum(to_string = "parked")]
    Parked = b'P',
    #[strum(to_string = "call")]
    Call = b'C',
    #[strum(to_string = "answer")]
    Answer = b'A',
    #[strum(to_string = "the worker is not connected")]
    Absent = b'N',
    #[strum(to_string = "the host is a worker, and does not relay")]
    NotARelay = b'W',
    #[strum(to_string = "the ticket is not signed by the relay's controller")]
    BadTicket = b'T',
    #[strum(to_string = "the relay holds as many connections as it may")]
    Full = b'F',
}
