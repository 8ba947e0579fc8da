//! Operations run in tasks of their own, so they outlive their client, and are stored, so they outlive their controller.

mod events;
mod run;
mod task;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use windlass_shared::name::Name;

pub use self::{events::HEARTBEAT, task::Task};
use self::{run::Run, task::Work};
use super::{Life, Problem, ProblemCode, metrics::Metrics};
use crate::{
    controller::Controller,
    error::Error,
    history::{Caller, Deed, Operation, OperationState},
    store::{Leftover, Lock, LockName, new_id},
    watch::Watch,
};

const MAX_RUNNING: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SWEEPS_BETWEEN_TIDYING: u32 = 60;
/// A request that ends its controller must not end them all for ever.
const MAX_ATTEMPTS: i64 = 3;
/// Nobody expects an older request to be carried out any more.
const MAX_SILENCE: SignedDuration = SignedDuration::from_hours(1);

/// An operation that runs in this process.
#[derive(Clone, Default)]
struct Local {
    news: watch::Sender<()>,
    cancel: CancellationToken,
}

pub(super) struct Runner {
    controller: Controller,
    watch: Arc<Watch>,
    metrics: Arc<Metrics>,
    life: Life,
    local: Mutex<HashMap<Name, Local>>,
}

impl Runner {
    pub fn new(controller: Controller, watch: Arc<Watch>, metrics: Arc<Metrics>, life: Life) -> Arc<Self> {
        Arc::new(Self { controller, watch, metrics, life, local: Mutex::default() })
    }

    fn local(&self) -> MutexGuard<'_, HashMap<Name, Local>> {
        self.local.lock().expect("nothing panics while holding the operations")
    }

    /// Whoever interrupts a command that runs its own controller wants it to stop.
    fn may_outlive(&self, operation: &Operation) -> bool {
        self.life != Life::OneCommand && !operation.dry_run
    }

    pub async fn start(self: &Arc<Self>, caller: &Caller, task: Task) -> Result<Operation, Problem> {
        if self.local().len() >= MAX_RUNNING {
            return Err(Problem::new(ProblemCode::Busy, format!("{MAX_RUNNING} operations are running; try later")));
        }
        let operation = Operation {
            id: new_id(),
            kind: task.kind(),
            cluster: task.cluster().cloned(),
            dry_run: task.options().dry_run,
            actor: caller.actor.clone(),
            started: Timestamp::now(),
            ended: None,
            state: OperationState::Running,
        };

        let (may_outlive, snapshot) = (self.may_outlive(&operation), task.snapshot());
        let stored = may_outlive.then(|| serde_json::to_string(&task)).transpose().map_err(Error::from)?;
        let entry = caller.did(operation.kind, task.cluster(), task.describe()).of(&operation);
        let (work, store) = (task.check(&self.controller).await?, self.controller.store());
        let lock = store.lock(LockName::Operation(&operation.id), || {}).await?;
        store.begin_operation(&operation, stored.as_deref(), (!operation.dry_run).then_some(&entry)).await?;
        tokio::spawn(Run { snapshot, ..self.run(operation.clone(), lock, None) }.carry_out(Ok(work)));
        Ok(operation)
    }

    fn run(self: &Arc<Self>, operation: Operation, lock: Lock, earlier_events: Option<usize>) -> Run {
        let local = Local::default();
        self.local().insert(operation.id.clone(), local.clone());
        Run {
            controller: self.controller.under(&lock),
            runner: self.clone(),
            operation,
            lock,
            local,
            earlier_events,
            snapshot: None,
        }
    }

    pub async fn cancel(&self, caller: &Caller, id: &Name) -> Result<Operation, Error> {
        let operation = self.controller.store().operation(id).await?;
        if operation.state == OperationState::Running {
            let entry = caller.did(Deed::Cancel, operation.cluster.as_ref(), operation.kind.to_string()).of(&operation);
            self.controller.store().cancel_operation(id, &entry).await?;
            self.local().get(id).inspect(|local| local.cancel.cancel());
        }
        Ok(operation)
    }

    pub async fn keep_sweeping(self: Arc<Self>) {
        let mut has_failed = false;
        for sweep in (0..SWEEPS_BETWEEN_TIDYING).cycle() {
            tokio::time::sleep(SWEEP_EVERY).await;
            let mut swept = self.sweep().await;
            if sweep == 0 && swept.is_ok() {
                swept = self.controller.store().drop_stale_copies(self.controller.files()).await;
            }
            if let (Err(error), false) = (&swept, has_failed) {
                tracing::warn!("cannot look for operations to take over: {error}");
            }
            has_failed = swept.is_err();
        }
    }

    /// A command is over before its first sweep.
    pub async fn sweep_unless_service(self: &Arc<Self>) -> Result<(), Error> {
        if self.life == Life::OneCommand { self.sweep().await } else { Ok(()) }
    }

    /// Takes over, or else ends, each operation whose controller is gone.
    async fn sweep(self: &Arc<Self>) -> Result<(), Error> {
        let store = self.controller.store();
        for operation in store.running_operations().await? {
            let id = &operation.id.clone();
            if self.local().contains_key(id) {
                continue;
            }
            let Some(lock) = store.try_lock(LockName::Operation(id)).await? else { continue };
            match store.leftover(id).await?.map(|left| (left.events, resumable(left))) {
                Some((events, Err(problem))) => self.run(operation, lock, Some(events)).carry_out(Err(problem)).await,
                Some((events, Ok(task))) if self.life != Life::OneCommand => {
                    store.under(&lock).count_attempt(id).await?;
                    tracing::info!("taking over the operation {id}");
                    self.metrics.takeovers.inc();
                    let run = Run { snapshot: task.snapshot(), ..self.run(operation, lock, Some(events)) };
                    tokio::spawn(async {
                        let work = task.resume(&run.controller).await;
                        run.carry_out(work).await
                    });
                }
                Some(_) => lock.pass_on().await,
                None => lock.release().await,
            }
        }
        Ok(())
    }
}

fn resumable(left: Leftover) -> Result<Task, Problem> {
    let why = match left.task.as_deref().map(serde_json::from_str) {
        _ if left.is_cancelled => return Err(Error::Cancelled.into()),
        None => "its controller has stopped",
        _ if left.attempts >= MAX_ATTEMPTS => "three controllers have stopped or lost the database while they ran it",
        _ if Timestamp::now().duration_since(left.last_heard) > MAX_SILENCE => {
            "its controller stopped over an hour ago"
        }
        Some(Err(_)) => "its controller has stopped, and was of another version",
        Some(Ok(task)) => return Ok(task),
    };
    Err(Error::Interrupted(why).into())
}
