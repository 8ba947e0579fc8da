//! Waits that end as soon as the evidence shows that they cannot succeed.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;
use windlass_shared::{
    finding::{Code, Finding},
    wire::{DnsProbe, Hold, KubeVerb, Membership, Outcome},
};

use super::{Context, Gate, control_plane};
use crate::{
    diagnosis::{self, Goal},
    dns, etcd,
    host::{
        self,
        systemd::{KUBELET, systemctl},
    },
    kube,
    state::Member,
};

const API_POLL: Duration = Duration::from_millis(40);
const FIRST_NODE_POLL: Duration = Duration::from_millis(150);
const LAST_NODE_POLL: Duration = Duration::from_secs(1);
const NOT_READY_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// Runs `work` until it ends, a higher epoch arrives, or the diagnosis gives `goal` up.
pub async fn watched<T>(
    goal: Goal,
    membership: &Membership,
    context: &Context,
    work: impl Future<Output = Result<T, Finding>>,
) -> Result<T, Finding> {
    let race = async {
        tokio::select! {
            biased;
            result = work => result,
            cause = diagnosis::watch(goal, membership, context) => Err(cause),
        }
    };
    context.unless_superseded(race).await
}

async fn while_heard(context: &Context, wait: impl Future<Output = Result<(), Finding>>) -> Result<(), Finding> {
    tokio::select! {
        result = wait => result,
        () = context.listener_gone() => Err(Finding::new(Code::Superseded, "The controller no longer waits.")),
    }
}

pub async fn for_api(gate: &Gate, hold: &Hold, member: &Member, context: &Context) -> Result<Outcome, Finding> {
    let membership = &member.membership;
    if etcd::is_sealed(member) {
        etcd::require_log(&membership.etcd_dir)?;
    }
    context.progress("waiting for the API server");
    let client = kube::Client::local_admin(membership)?;
    let ready = async {
        while client.readyz().await.failing.iter().any(|failing| failing.check == "connect") {
            sleep(API_POLL).await;
        }
        if member.kubelet_started_early {
            let _turn = gate.turn(hold).await?;
            control_plane::start_scheduler().await?;
        }
        while !client.readyz().await.ready {
            sleep(API_POLL).await;
        }
        Ok(())
    };
    while_heard(context, watched(Goal::ApiServer, membership, context, ready)).await?;

    let _turn = gate.turn(hold).await?;
    let member = gate.member()?;
    if member.kubelet_started_early {
        // It would otherwise sit out a back-off of up to 30 s before it registers.
        systemctl(&["restart", "--no-block", KUBELET]).await?;
    }
    let etcd_cluster_id = kube::etcd_cluster_id(membership).await?;
    if let Some(sealed) = member.etcd_cluster_id.filter(|sealed| *sealed != etcd_cluster_id) {
        let finding =
            Finding::new(Code::EtcdSplit, "etcd runs under another cluster id than it was bootstrapped with.").fix(
                format!("Put the right data back, or restore with `--initial-cluster-token {}`.", membership.cluster),
            );
        return Err(finding.evidence([format!("its cluster id is {etcd_cluster_id}, and was {sealed}")]));
    }
    host::blocking(move || etcd::seal(&member.membership.etcd_dir)).await?;
    let sealed = Some(etcd_cluster_id.clone());
    let record = |member: &mut Member| (member.etcd_cluster_id, member.kubelet_started_early) = (sealed, false);
    gate.store().update_member(record).await?;
    Ok(Outcome::ApiReady { etcd_cluster_id })
}

pub async fn for_node(membership: &Membership, dns: Option<DnsProbe>, context: &Context) -> Result<(), Finding> {
    let goal = Goal::Node { dns: dns.clone() };
    let works = async {
        context.progress("waiting for the node to be Ready");
        until_ready(membership).await?;
        if let Some(probe) = &dns {
            context.progress("waiting for cluster DNS");
            dns::answers(probe).await;
        }
        Ok(())
    };
    while_heard(context, watched(goal, membership, context, works)).await
}

async fn until_ready(membership: &Membership) -> Result<(), Finding> {
    let client = kube::Client::kubelet()?;
    let path = format!("/api/v1/nodes/{}", membership.node);
    let mut pause = FIRST_NODE_POLL;
    loop {
        if let Ok((200, node)) = client.call(KubeVerb::Get, &path, None).await
            && serde_json::from_slice(&node).is_ok_and(|node| takes_pods(&node))
        {
            return Ok(());
        }
        sleep(pause).await;
        pause = LAST_NODE_POLL.min(pause + pause / 32);
    }
}

fn takes_pods(node: &Value) -> bool {
    let items = |pointer| node.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    items("/status/conditions").any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        && !items("/spec/taints").any(|taint| NOT_READY_TAINTS.iter().any(|key| taint["key"] == *key))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_takes_pods_once_it_is_ready_and_the_taint_is_lifted() {
        let node = |ready, taint| {
            let conditions = json!([{"type": "DiskPressure", "status": "True"}, {"type": "Ready", "status": ready}]);
            json!({"spec": {"taints": [{"key": taint}]}, "status": {"conditions": conditions}})
        };
        assert!(takes_pods(&node("True", "gpu")));
        assert!(!takes_pods(&node("Unknown", "gpu")));
        assert!(!takes_pods(&node("True", "node.kubernetes.io/not-ready")));
        assert!(!takes_pods(&json!({})));
    }
}
