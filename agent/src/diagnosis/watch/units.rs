//! The first links of the chain: containerd and the kubelet.

use std::{path::Path, time::Duration};

use windlass_shared::finding::{Code, Finding};

use super::{Goal, Obstacle, Streak, Watch, waiting};
use crate::{
    cri::{CriError, Runtime},
    diagnosis::{
        cause::Cause,
        decisive_lines,
        evidence::{containers::Workload, modified, unit::Unit},
        rules::unit as rules,
        runtime_failure,
    },
    host::{paths, systemd::KUBELET},
    kube,
};

const KUBELET_HEALTH_PORT: u16 = 10248;
/// Longer than containerd's `RestartSec`.
const RUNTIME_GRACE: Duration = Duration::from_secs(10);
/// kubeadm stops the kubelet while it writes its files.
const STOPPED_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Memory {
    runtime_down: Streak,
    kubelet_stopped: Streak,
    kubelet_exits: Vec<KubeletExit>,
}

struct KubeletExit {
    invocation: String,
    cause: Cause,
    finding: Finding,
}

impl Watch<'_> {
    pub(super) async fn runtime(&mut self) -> Result<(Runtime, Vec<Workload>), Obstacle> {
        let looked = async {
            let runtime = Runtime::connect().await?;
            let workloads = self.pods.history.look(&runtime).await?;
            Ok::<_, CriError>((runtime, workloads))
        }
        .await;
        let is_down = looked.as_ref().is_err_and(|error| !matches!(error, CriError::TimedOut { .. }));
        let is_final = self.units.runtime_down.lasts(is_down, RUNTIME_GRACE);
        match looked {
            Ok(found) => Ok(found),
            Err(error) if is_final => Err(Obstacle::Final(runtime_failure(error).await)),
            Err(error) => Err(waiting("containerd to answer", error.into())),
        }
    }

    pub(super) async fn kubelet(&mut self) -> Result<(), Obstacle> {
        if kube::healthz(KUBELET_HEALTH_PORT).await {
            self.units.kubelet_stopped = Streak::default();
            return Ok(());
        }
        let unit = Unit::read(KUBELET).await.map_err(|error| waiting("systemd to answer", error.into()))?;
        let state = &unit.state;
        if let Some(finding) = rules::unloadable(Code::KubeletUnitBroken, "kubelet", state) {
            return Err(Obstacle::Final(finding));
        }
        let is_stopped = state.active_state == "inactive" && !state.has_job;
        if self.units.kubelet_stopped.lasts(is_stopped, STOPPED_GRACE) {
            return Err(Obstacle::Final(rules::stopped(Code::KubeletFailed, "kubelet", state)));
        }
        if state.has_ended() && !is_stopped && !state.has_job {
            self.record_exit(&unit).await;
        }
        let exits = &self.units.kubelet_exits;
        let first = exits.iter().find(|exit| exit.cause != Cause::Passing).or(exits.last());
        let suspect = |summary| Finding::new(Code::KubeletFailed, summary).evidence([rules::state(state)]);
        Err(match first {
            Some(first) if state.active_state == "failed" || Cause::is_final(exits.iter().map(|exit| exit.cause)) => {
                Obstacle::Final(first.finding.clone())
            }
            // The health port can be moved or closed, so its silence holds up only a wait for the kubelet itself.
            _ if state.is_active() && !matches!(self.goal, Goal::Kubelet) => return Ok(()),
            Some(first) => waiting("the kubelet to start again", first.finding.clone()),
            None if state.sub_state == "start-pre" => waiting(
                "the kubelet's ExecStartPre command",
                suspect("The kubelet's ExecStartPre command does not end."),
            ),
            None => waiting("the kubelet to start", suspect("The kubelet does not become healthy.")),
        })
    }

    async fn record_exit(&mut self, unit: &Unit) {
        let invocation = &unit.state.invocation_id;
        // A packaged kubelet exits again and again until kubeadm has configured it.
        let is_configured = modified(paths::KUBELET_CONFIG).is_some_and(|written| Some(written) < unit.changed);
        if !is_configured || self.units.kubelet_exits.iter().any(|exit| exit.invocation == *invocation) {
            return;
        }
        let lines = decisive_lines(&unit.last_run().await);
        let cause = match lines.first() {
            Some(line) if missed_its_configuration(line) => return,
            Some(line) if !unit.killed => Cause::of(line),
            _ => Cause::Unknown,
        };
        let finding = rules::kubelet_exit(&unit.state, &lines);
        self.units.kubelet_exits.push(KubeletExit { invocation: invocation.clone(), cause, finding });
    }
}

/// The run began just before the file was written.
fn missed_its_configuration(line: &str) -> bool {
    line.contains(&format!("{}: no such file", paths::KUBELET_CONFIG)) && Path::new(paths::KUBELET_CONFIG).exists()
}
