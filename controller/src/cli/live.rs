//! An operation's progress on stderr: live lines on a terminal, plain ones in a pipe.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use windlass_shared::name::Name;

use super::{output, render};
use crate::report::{Action, Progress, StepState};

/// Fits a terminal of 24 rows. Further nodes take over the lines of idle ones.
const MAX_NODE_LINES: usize = 20;
const TICK: Duration = Duration::from_millis(100);

pub struct Display {
    screen: MultiProgress,
    total: ProgressBar,
    lines: BTreeMap<Option<Name>, ProgressBar>,
    /// The steps under way on each busy node, with the last that each has said.
    running: HashMap<Option<Name>, BTreeMap<Action, String>>,
}

impl Display {
    pub fn new() -> Self {
        let screen = MultiProgress::new();
        let total = screen.add(bar("{spinner} {elapsed}, {pos} steps done{msg}"));
        if !screen.is_hidden() {
            total.enable_steady_tick(TICK);
        }
        Self { screen, total, lines: BTreeMap::new(), running: HashMap::new() }
    }

    pub fn show(&mut self, progress: &Progress) {
        if self.screen.is_hidden() {
            return output::note(&plain_line(progress));
        }
        let Progress { node, action, state, .. } = progress;
        let steps = self.running.entry(node.clone()).or_default();
        match state {
            StepState::Started | StepState::Working(_) => steps.insert(*action, describe(progress)),
            StepState::Done | StepState::Failed | StepState::Stopped => steps.remove(action),
        };
        let mut message = steps.values().map(String::as_str).collect::<Vec<_>>().join("; ");
        if steps.is_empty() {
            self.running.remove(node);
            message = describe(progress);
        }
        if let Some(line) = self.line_for(node) {
            line.set_message(message);
        }
        self.total.inc(u64::from(*state == StepState::Done));
        let unseen = self.running.len() - self.lines.keys().filter(|node| self.running.contains_key(node)).count();
        self.total.set_message(if unseen == 0 { String::new() } else { format!(", {unseen} more nodes busy") });
    }

    fn line_for(&mut self, node: &Option<Name>) -> Option<&ProgressBar> {
        if !self.lines.contains_key(node) {
            let line = if self.lines.len() < MAX_NODE_LINES {
                let place = self.lines.range(..node.clone()).count();
                self.screen.insert(place, bar("  {prefix:12} {wide_msg}"))
            } else {
                let idle = self.lines.keys().find(|node| !self.running.contains_key(node))?.clone();
                self.lines.remove(&idle)?
            };
            line.set_prefix(render::place(node).to_owned());
            self.lines.insert(node.clone(), line);
        }
        self.lines.get(node)
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.lines.values().chain([&self.total]).for_each(ProgressBar::finish_and_clear);
    }
}

fn bar(template: &str) -> ProgressBar {
    ProgressBar::hidden().with_style(ProgressStyle::with_template(template).expect("a constant template"))
}

fn describe(progress: &Progress) -> String {
    let state = match &progress.state {
        StepState::Started => "started",
        StepState::Working(text) => text,
        StepState::Done => "done",
        StepState::Failed => "failed",
        StepState::Stopped => "stopped",
    };
    format!("{}: {}", progress.action, output::escape(state).replace(['\n', '\t'], " "))
}

fn plain_line(progress: &Progress) -> String {
    format!("{:>6} {} {}", render::seconds(progress.at_ms), render::place(&progress.node), describe(progress))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_plain_line() {
        let line = |node, state| plain_line(&Progress { at_ms: 1200, node, action: Action::StartControlPlane, state });
        assert_eq!(line("node1".parse().ok(), StepState::Started), "  1.2s node1 start-control-plane: started");
        assert_eq!(line(None, StepState::Working("a\nb".into())), "  1.2s cluster start-control-plane: a b");
    }
}
