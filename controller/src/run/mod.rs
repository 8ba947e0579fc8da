//! The executor: runs every step whose inputs are ready. A failure stops only what waits for it.

pub(crate) mod effect;
mod preinstall;
mod restarts;
mod send_files;
mod work;

use std::{collections::VecDeque, pin::pin, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};
use windlass_shared::{finding::Finding, spec::Role, wire::Hold};

use self::work::Worker;
pub use self::{preinstall::preinstall, restarts::await_host, send_files::Sender};
use crate::{
    controller::Controller,
    error::Error,
    link::Door,
    plan::{Plan, Step},
    progress::Reporter,
    record::ClusterRecord,
    report::{Report, StepState, Timing},
    survey::Fleet,
};

/// After a failure, other nodes get this long to name a deeper cause.
const LAST_WORDS: Duration = Duration::from_millis(1200);

pub struct Run<'a> {
    pub controller: &'a Controller,
    pub door: &'a Door<'a>,
    pub fleet: &'a Fleet,
    pub hold: &'a Hold,
    pub reporter: &'a Reporter,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// For so many steps.
    Waiting(usize),
    Running {
        start_ms: u64,
    },
    Done {
        start_ms: u64,
        end_ms: u64,
    },
    /// It failed, or waited for one that did.
    Out,
}

impl Run<'_> {
    /// Stores the plan's record, runs the steps, and gives the record as they leave it and whether all succeeded.
    pub async fn execute(&self, plan: &Plan, report: &mut Report) -> Result<(ClusterRecord, bool), Error> {
        let (store, steps) = (self.controller.store(), &plan.graph.steps);
        let mut record = plan.record.clone();
        store.save(&record, self.hold.epoch).await?;

        let worker = Worker::new(self, plan);
        let mut board = Board::new(steps);
        let mut ready: Vec<usize> = (0..steps.len()).filter(|&index| steps[index].after.is_empty()).collect();
        let (mut running, mut ended) = (FuturesUnordered::new(), VecDeque::new());
        let (mut failures, mut give_up_at) = (Vec::<Finding>::new(), None);
        let mut api_cannot_start = false;
        loop {
            for index in ready.drain(..) {
                let (step, worker) = (&steps[index], &worker);
                board.states[index] = State::Running { start_ms: self.reporter.elapsed_ms() };
                self.reporter.say(step.node.as_ref(), step.action, StepState::Started);
                report.steps.push(step.report());
                running.push(async move { (index, worker.perform(step).await) });
            }
            if !failures.is_empty() && board.only_waits_remain(api_cannot_start) {
                give_up_at.get_or_insert(Instant::now() + LAST_WORDS);
            } else {
                give_up_at = None;
            }
            let next = match give_up_at {
                _ if !ended.is_empty() => ended.pop_front(),
                Some(deadline) => timeout_at(deadline, running.next()).await.unwrap_or(None),
                None => running.next().await,
            };
            let Some((index, result)) = next else { break };
            let step = &steps[index];
            self.reporter.ended(step.node.as_ref(), step.action, result.is_ok());
            match result {
                Ok(outcome) => {
                    ready = board.succeed(index, self.reporter.elapsed_ms());
                    if effect::record_effect(&mut record, step, outcome, &mut failures) {
                        // A step may have the store's one connection, and must go on until it gives it back.
                        let mut saved = pin!(store.save(&record, self.hold.epoch));
                        loop {
                            tokio::select! {
                                saved = &mut saved => break saved?,
                                Some(step) = running.next() => ended.push_back(step),
                            }
                        }
                    }
                }
                Err(Error::Host(finding)) => {
                    let role = step.node.as_ref().and_then(|name| record.nodes.get(name)).map(|node| node.role);
                    api_cannot_start |= role == Some(Role::ControlPlane) && record.etcd.is_none();
                    board.fail(index);
                    failures.push(Finding { node: finding.node.clone().or(step.node.clone()), ..*finding });
                }
                Err(error) => return Err(error),
            }
        }
        drop(running);
        for (step, _) in steps.iter().zip(&board.states).filter(|(_, state)| matches!(state, State::Running { .. })) {
            self.reporter.say(step.node.as_ref(), step.action, StepState::Stopped);
        }

        let succeeded = failures.is_empty();
        effect::record_end(&mut record, steps, succeeded);
        store.save(&record, self.hold.epoch).await?;
        report.findings.extend(failures.into_iter().chain(worker.into_notes()));
        report.critical_path.extend(board.critical_path());
        Ok((record, succeeded))
    }
}

/// Where each step stands.
struct Board<'a> {
    steps: &'a [Step],
    states: Vec<State>,
    followers: Vec<Vec<usize>>,
}

impl<'a> Board<'a> {
    fn new(steps: &'a [Step]) -> Self {
        let mut followers = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            for &earlier in &step.after {
                followers[earlier].push(index);
            }
        }
        Self { steps, states: steps.iter().map(|step| State::Waiting(step.after.len())).collect(), followers }
    }

    /// Gives the steps that can now start.
    fn succeed(&mut self, index: usize, end_ms: u64) -> Vec<usize> {
        if let State::Running { start_ms } = self.states[index] {
            self.states[index] = State::Done { start_ms, end_ms };
        }
        let mut ready = self.followers[index].clone();
        ready.retain(|&follower| match &mut self.states[follower] {
            State::Waiting(count) => {
                *count -= 1;
                *count == 0
            }
            _ => false,
        });
        ready
    }

    fn fail(&mut self, index: usize) {
        let mut out = vec![index];
        while let Some(index) = out.pop() {
            if std::mem::replace(&mut self.states[index], State::Out) != State::Out {
                out.extend(&self.followers[index]);
            }
        }
    }

    /// Whether no change is running, and none is still to come.
    fn only_waits_remain(&self, api_cannot_start: bool) -> bool {
        self.steps.iter().zip(&self.states).all(|(step, state)| match state {
            State::Running { .. } => step.only_waits(),
            State::Waiting(_) => step.only_waits() || api_cannot_start,
            State::Done { .. } | State::Out => true,
        })
    }

    /// Follows the latest input of each step back from the last one.
    fn critical_path(&self) -> Vec<Timing> {
        let latest = |indexes: &mut dyn Iterator<Item = usize>| {
            let done = indexes.filter_map(|index| match self.states[index] {
                State::Done { start_ms, end_ms } => Some((end_ms, index, start_ms)),
                _ => None,
            });
            done.max()
        };
        let last = latest(&mut (0..self.steps.len()));
        let chain = std::iter::successors(last, |&(_, index, _)| latest(&mut self.steps[index].after.iter().copied()));
        let mut path: Vec<Timing> = chain
            .map(|(end_ms, index, start_ms)| Timing {
                node: self.steps[index].node.clone(),
                action: self.steps[index].action,
                start_ms,
                end_ms,
            })
            .collect();
        path.reverse();
        path
    }
}
