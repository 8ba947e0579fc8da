//! Where an operation says what it is doing.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use windlass_shared::name::Name;

use crate::report::{Action, Progress, StepState};

#[derive(Clone)]
pub struct Reporter {
    began: Instant,
    earlier: Duration,
    sink: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Reporter {
    pub fn new(sink: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { began: Instant::now(), earlier: Duration::ZERO, sink: Arc::new(sink) }
    }

    /// For an operation that began that long ago.
    pub fn after(self, earlier: Duration) -> Self {
        Self { earlier, ..self }
    }

    pub(crate) fn elapsed_ms(&self) -> u64 {
        (self.earlier + self.began.elapsed()).as_millis() as u64
    }

    pub(crate) fn say(&self, node: Option<&Name>, action: Action, state: StepState) {
        (self.sink)(Progress { at_ms: self.elapsed_ms(), node: node.cloned(), action, state });
    }

    pub(crate) fn ended(&self, node: Option<&Name>, action: Action, succeeded: bool) {
        self.say(node, action, if succeeded { StepState::Done } else { StepState::Failed });
    }
}
