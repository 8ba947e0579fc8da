//! Runs operations: each in a task that outlives its connection, and changes one at a time.

mod adopt;
mod agent_trial;
mod claim;
mod configure_kubelet;
mod context;
mod control_plane;
mod etcd_members;
mod etcd_turn;
mod gate;
mod join;
mod manifests;
mod previous_files;
mod reboot;
mod reset;
mod restore;
mod roll;
mod static_pods;
mod upgrade_kubelet;
mod wait;

use std::sync::Arc;

use tokio::sync::mpsc;
use windlass_shared::{
    finding::Finding,
    wire::{Event, Hold, Operation, Outcome, Request},
};

pub(crate) use self::{adopt::describe, agent_trial::is_on_trial, roll::roll};
pub use self::{context::Context, gate::Gate, reset::reset_locally};
use crate::{
    host,
    kubelet::credentials,
    network, probe, provision,
    runtime::{self, Occasion},
    server::Machine,
    upkeep::snapshots,
};

/// Answers with the operation's events, of which the last is `Done` or `Failed`.
pub async fn start(
    gate: &Gate,
    machine: Arc<impl Machine>,
    request: Request,
) -> Result<mpsc::UnboundedReceiver<Event>, Finding> {
    gate.admit(&request.hold).await?;
    let (context, events) = Context::new(request.hold.epoch, gate.store().watch_epoch());
    let gate = gate.clone();
    tokio::spawn(async move {
        let name: &str = (&request.operation).into();
        tracing::info!("{name} begins, in epoch {}", request.hold.epoch.0);
        context.send(match run(&gate, &*machine, request, &context).await {
            Ok(outcome) => {
                tracing::info!("{name} is done");
                Event::Done(outcome)
            }
            Err(finding) => {
                tracing::warn!("{name} failed: {finding}");
                Event::Failed(finding)
            }
        });
    });
    Ok(events)
}

async fn run(gate: &Gate, machine: &impl Machine, request: Request, context: &Context) -> Result<Outcome, Finding> {
    let Request { hold, operation } = request;
    let _turn = match operation {
        // Manifests may wait for a webhook, and so for the addons that this same node installs.
        Operation::WaitForApi | Operation::WaitForNode { .. } | Operation::ApplyManifests(_) => {
            gate.pass(&hold).await.map(|()| None)?
        }
        _ => Some(gate.turn(&hold).await?),
    };
    machine.perform(&hold, operation, context).await
}

/// Does it on this host. The caller has the operation's turn.
pub(crate) async fn perform(
    gate: &Gate,
    hold: &Hold,
    operation: Operation,
    context: &Context,
) -> Result<Outcome, Finding> {
    probe::release().await;
    let store = gate.store();
    let member = gate.member();
    match operation {
        Operation::Claim(membership) => claim::claim(store, hold, membership).await?,
        Operation::Install(mut wanted) => {
            let (member, inputs) = (member?, wanted.certificates.take());
            let certificates = control_plane::make_certificates(store, inputs);
            let (role, membership) = (member.membership.role, Some(&member.membership));
            context.unless_superseded(provision::install(&wanted, role, membership, context, certificates)).await?;
        }
        Operation::Preinstall(role, wanted) => {
            context.unless_superseded(provision::install(&wanted, role, None, context, async { Ok(()) })).await?;
        }
        Operation::PrepareRuntime(needs) => {
            context
                .unless_superseded(runtime::prepare(&needs, member?.membership.role, Occasion::Check, context))
                .await?;
        }
        Operation::SetUpNetwork(topology) => network::apply(&member?.membership, &topology).await?,
        Operation::ConfigureKubelet(settings) => {
            configure_kubelet::configure(store, &member?, settings, context).await?
        }
        Operation::MakeKubeletKey => {
            member?;
            return Ok(Outcome::KubeletKey(host::blocking(credentials::make_key).await?));
        }
        Operation::StartControlPlane(wanted) => control_plane::start(store, &member?, *wanted, context).await?,
        Operation::WaitForApi => return wait::for_api(gate, hold, &member?, context).await,
        Operation::ChangeEtcd(change, peer) => {
            return context.unless_superseded(etcd_members::change(&member?.membership, change, peer, context)).await;
        }
        Operation::Init { config, phases } => {
            member?;
            control_plane::init(*config, &phases, context).await?;
        }
        Operation::PrepareJoin(wanted) => join::prepare(store, &member?, *wanted, context).await?,
        Operation::Join(wanted) => join::join(store, &member?, *wanted, context).await?,
        Operation::StartKubelet => join::start_kubelet(&member?, context).await?,
        Operation::WaitForNode { dns, after_manifests } => {
            wait::for_node(&member?.membership, dns, after_manifests, context).await?
        }
        Operation::ApplyManifests(manifests) => {
            member?;
            let _write = gate.api_write(hold).await?;
            context.unless_superseded(context.while_heard(manifests::apply(&manifests, context))).await?;
        }
        Operation::RollControlPlane(config) => roll::roll(store, &member?, Some(*config), context).await?,
        Operation::UpgradeKubelet(wanted) => upgrade_kubelet::upgrade(&member?, &wanted, context).await?,
        Operation::RenewKubelet(wanted) => upgrade_kubelet::renew(&member?, wanted, context).await?,
        Operation::UpgradeAgent(binary) => agent_trial::begin(&binary, context).await?,
        Operation::ConfirmAgent => agent_trial::confirm().await?,
        Operation::TakeSnapshot => {
            let path = snapshots::take(&member?.membership, snapshots::Kind::BeforeUpgrade).await?;
            context.progress(format!("kept as {}", path.display()));
        }
        Operation::ScheduleSnapshots(schedule) => snapshots::set_schedule(schedule.as_ref())?,
        Operation::RestoreEtcd(wanted) => restore::restore(store, &member?, &wanted, context).await?,
        Operation::Adopt(membership, config) => return adopt::adopt(store, hold, membership, config).await,
        Operation::KeepMemo(memo) => {
            member?;
            host::blocking(move || host::file::write(host::paths::MEMO, memo.expose(), 0o600)).await?;
        }
        Operation::Reboot => reboot::reboot(&member?.membership).await?,
        Operation::Reset => reset::reset(store, context).await?,
    }
    Ok(Outcome::Nothing)
}
