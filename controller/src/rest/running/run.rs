//! One controller's run of an operation: its locks, its work, its events and its end.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use windlass_shared::digest::Digest;

use super::{Local, Runner, Work};
use crate::{
    controller::Controller,
    error::Error,
    history::{Deed, Operation, OperationState},
    progress::Reporter,
    report::{Action, Report, StepState},
    rest::{Life, Problem, ProblemCode, bodies::Event},
    store::{Batch, Lock, LockName},
};

/// Events that come meanwhile share a commit.
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(100);
const ASK_IF_AHEAD_EVERY: Duration = Duration::from_millis(200);
/// Also with no event, so that an operation that waits does not seem long dead.
const WRITE_AT_LEAST_EVERY: Duration = Duration::from_secs(10);
const ASK_IF_CANCELLED_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Run {
    pub runner: Arc<Runner>,
    /// It writes only while `lock` is held.
    pub controller: Controller,
    pub operation: Operation,
    pub lock: Lock,
    pub local: Local,
    /// How many another controller has written, if this one takes over.
    pub earlier_events: Option<usize>,
    /// To drop at the end.
    pub snapshot: Option<Digest>,
}

impl Run {
    pub async fn carry_out(self, work: Result<Work, Problem>) {
        let (runner, operation) = (&self.runner, &self.operation);
        runner.metrics.running.inc();
        let ended = self.work_and_end(work).await;
        runner.metrics.running.dec();
        operation.cluster.iter().filter(|_| !operation.dry_run).for_each(|name| runner.watch.look_soon(name));
        match ended {
            Ok(()) => self.lock.release().await,
            Err(error) => {
                // It is still running as far as the store knows, so a sweep deals with it.
                tracing::warn!("the operation {} has stopped here: {error}", operation.id);
                self.lock.pass_on().await;
            }
        }
        runner.local().remove(&operation.id);
        self.local.news.send_replace(());
    }

    async fn work_and_end(&self, work: Result<Work, Problem>) -> Result<(), Error> {
        let mut batch = Batch { first: self.earlier_events.unwrap_or(0), lines: Vec::new() };
        let outcome = match work {
            Ok(work) => match self.controller.store().while_held(self.work(work, &mut batch)).await {
                Err(error @ Error::LeaseLost) => return Err(error),
                Err(error @ Error::Database(_)) if self.runner.may_outlive(&self.operation) => return Err(error),
                outcome => outcome.map_err(Problem::from),
            },
            // A takeover that has failed at the store is tried again.
            Err(Problem { code: ProblemCode::Internal, detail, .. }) => return Err(Error::Setting(detail)),
            Err(problem) => Err(problem),
        };
        let state = match &outcome {
            Ok(report) if !report.failed() => OperationState::Succeeded,
            Err(Problem { code: ProblemCode::Cancelled, .. }) => OperationState::Cancelled,
            Err(Problem { code: ProblemCode::Interrupted, .. }) => OperationState::Interrupted,
            _ => OperationState::Failed,
        };
        let operation = &self.operation;
        let entry = (!operation.dry_run).then(|| operation.last_entry(state, outcome.as_ref().ok()));
        let last = outcome.map_or_else(Event::Error, Event::Report).line();
        let store = self.controller.store();
        if let Some(snapshot) = &self.snapshot {
            store.drop_blob(snapshot, self.controller.files()).await?;
        }
        let end = || store.end_operation(&operation.id, &batch, (state, &last), entry.as_ref());
        // A connection may have broken while the work went on without it.
        match end().await {
            Err(Error::Database(_)) => end().await?,
            ended => ended?,
        }
        if !operation.dry_run {
            self.runner.metrics.count_end(operation.kind, state);
        }
        Ok(())
    }

    /// Leaves in `batch` the events that are not stored yet.
    async fn work(&self, work: Work, batch: &mut Batch) -> Result<Report, Error> {
        let (sender, mut events) = mpsc::unbounded_channel();
        let age = Timestamp::now().duration_since(self.operation.started).try_into().unwrap_or_default();
        let reporter = Reporter::new(move |progress| drop(sender.send(Event::Progress(progress).line()))).after(age);
        if self.earlier_events.is_some() {
            reporter.say(None, Action::Connect, StepState::Working("another controller has taken over".into()));
        }
        let (mut locks, done) = (Vec::new(), CancellationToken::new());
        let working = async {
            let _done = done.drop_guard_ref();
            // Work that is dropped is as safe as a controller that is killed.
            tokio::select! {
                outcome = self.hold_and_do(work, reporter, &mut locks) => outcome,
                () = self.cancelled() => Err(Error::Cancelled),
            }
        };
        let writing = async {
            loop {
                let news = timeout(WRITE_AT_LEAST_EVERY, events.recv_many(&mut batch.lines, usize::MAX));
                if matches!(done.run_until_cancelled(news).await, None | Some(Ok(0))) {
                    break;
                }
                if self.controller.store().append_events(&self.operation.id, batch).await.is_ok() {
                    batch.first += std::mem::take(&mut batch.lines).len();
                    self.local.news.send_replace(());
                }
                done.run_until_cancelled(sleep(PAUSE_BETWEEN_WRITES)).await;
            }
        };
        let (outcome, ()) = tokio::join!(working, writing);
        batch.lines.extend(std::iter::from_fn(|| events.try_recv().ok()));
        for lock in locks {
            lock.release().await;
        }
        outcome
    }

    /// A dry run needs no turn.
    async fn hold_and_do(&self, work: Work, reporter: Reporter, locks: &mut Vec<Lock>) -> Result<Report, Error> {
        let (Operation { id, kind, cluster, dry_run, .. }, store) = (&self.operation, self.controller.store());
        let text = "waiting for another operation to end";
        let mut waiting = Some(|| reporter.say(None, Action::Connect, StepState::Working(text.into())));
        while !dry_run && self.is_behind_another().await? {
            waiting.take().into_iter().for_each(|say| say());
            sleep(ASK_IF_AHEAD_EVERY).await;
        }
        let mut clusters = Vec::from_iter(cluster.clone().filter(|_| !dry_run));
        if *kind == Deed::RotateCa && !dry_run {
            locks.push(store.lock(LockName::Authority, || {}).await?);
            clusters.extend(store.cluster_names().await?);
        }
        for name in &clusters {
            let text = format!("waiting for another operation on {name} to end");
            let waiting = || reporter.say(None, Action::Connect, StepState::Working(text));
            locks.push(store.lock(LockName::Cluster(name), waiting).await?);
        }
        let holder = locks.iter().fold(self.controller.clone(), |controller, lock| controller.under(lock));
        if let Some(name) = cluster.as_ref().filter(|_| !dry_run)
            && !holder.store().take_turn(name, id).await?
        {
            return Err(Error::Interrupted(
                "its controller has stopped, and another operation has had the cluster since",
            ));
        }
        holder.store().while_held(work(holder.clone(), reporter)).await
    }

    /// They go in the order in which they came, so that an older file never undoes a newer one.
    async fn is_behind_another(&self) -> Result<bool, Error> {
        let store = self.controller.store();
        for id in store.ahead_of(&self.operation).await? {
            // A service deals with one whose controller is gone. A command cannot count on there being a service.
            let abandoned = if self.runner.life == Life::OneCommand {
                store.try_lock(LockName::Operation(&id)).await?
            } else {
                None
            };
            let Some(lock) = abandoned else { return Ok(true) };
            lock.pass_on().await;
        }
        Ok(false)
    }

    async fn cancelled(&self) {
        while self.local.cancel.run_until_cancelled(sleep(ASK_IF_CANCELLED_EVERY)).await.is_some() {
            if self.controller.store().is_cancelled(&self.operation.id).await.unwrap_or(false) {
                return;
            }
        }
    }
}
