//! A systemd unit's state, times and journal.

use std::time::Duration;

use jiff::Timestamp;
use nix::time::ClockId;

use crate::{
    host::{
        HostError, command,
        systemd::{self, UnitState},
    },
    logs,
};

const JOURNAL_LINES: u32 = 1000;

pub struct Unit {
    pub state: UnitState,
    /// Of the last main process.
    pub started: Option<Timestamp>,
    pub changed: Option<Timestamp>,
    /// The last run ended by a signal, so its log does not say why.
    pub killed: bool,
}

impl Unit {
    pub async fn read(name: &str) -> Result<Self, HostError> {
        let times = show(name, "ExecMainStartTimestampMonotonic,StateChangeTimestampMonotonic,Result");
        let (state, shown) = tokio::try_join!(systemd::unit(name), times)?;
        let time = |property| wall_clock(values(&shown, property).next()?.parse().ok()?);
        Ok(Self {
            state,
            started: time("ExecMainStartTimestampMonotonic"),
            changed: time("StateChangeTimestampMonotonic"),
            killed: values(&shown, "Result").any(|result| matches!(result, "signal" | "oom-kill")),
        })
    }

    pub async fn last_run(&self) -> Vec<String> {
        if self.state.invocation_id.is_empty() {
            return Vec::new();
        }
        logs::of_invocation(&self.state.invocation_id, JOURNAL_LINES).await.unwrap_or_default()
    }
}

/// `properties` are separated by commas.
pub async fn show(unit: &str, properties: &str) -> Result<String, HostError> {
    systemd::systemctl(&["show", "--property", properties, "--", unit]).await
}

pub fn values<'a>(shown: &'a str, property: &'a str) -> impl Iterator<Item = &'a str> {
    shown.lines().filter_map(move |line| line.strip_prefix(property)?.strip_prefix('='))
}

/// Zero stands for "never".
fn wall_clock(monotonic_micros: u64) -> Option<Timestamp> {
    let uptime = Duration::from(ClockId::CLOCK_MONOTONIC.now().ok()?);
    let ago = uptime.saturating_sub(Duration::from_micros(monotonic_micros));
    Timestamp::now().checked_sub(ago).ok().filter(|_| monotonic_micros > 0)
}

pub async fn kubelet_journal(since: Timestamp) -> Vec<String> {
    let since = format!("--since=@{}.{:06}", since.as_second(), since.subsec_microsecond());
    // With `--since`, some releases count `--lines` from the start unless the order is reversed.
    let count = format!("--lines={JOURNAL_LINES}");
    let args = ["--no-pager", "--quiet", "--output=cat", "--reverse", "--unit", systemd::KUBELET, &since, &count];
    command::run("journalctl", &args).await.unwrap_or_default().lines().rev().map(str::to_owned).collect()
}
