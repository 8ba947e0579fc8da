//! What the planner's parts share.

use windlass_shared::{
    digest::Digest,
    spec::{ClusterSpec, NodeSpec, Role},
    wire::Observation,
};

use super::{Graph, mesh::MeshOrder};
use crate::{
    record::ClusterRecord,
    report::{Action, Options},
    survey::World,
};

/// One node's chain of steps.
pub(super) struct Lane<'a> {
    pub node: &'a NodeSpec,
    pub host: &'a Observation,
    pub last: Option<usize>,
    /// It is in service, and its kubelet must restart with new settings in its turn.
    pub rolls: bool,
    /// It is in service with another version of Kubernetes.
    pub is_behind: bool,
    /// It must be seen to work before `apply` returns.
    pub unproven: bool,
}

impl Lane<'_> {
    pub fn then(&mut self, graph: &mut Graph, action: Action, also_after: &[Option<usize>]) -> Option<usize> {
        self.last = graph.add(Some(&self.node.name), action, also_after.iter().copied().chain([self.last]));
        self.last
    }

    pub fn is_control_plane(&self) -> bool {
        self.node.role == Role::ControlPlane
    }
}

pub(super) struct Planner<'a> {
    pub record: &'a ClusterRecord,
    pub world: &'a World,
    pub graph: Graph,
    /// Absent in a dry run with hosts whose addresses are not known yet.
    pub topology: Option<Digest>,
    pub publishes: bool,
    pub mesh: MeshOrder,
    pub options: &'a Options,
    pub agent_turns: Turns,
    pub runtime_turns: Turns,
}

/// Lets nodes take turns, alone or in batches. A failure stops all later turns.
pub(super) struct Turns {
    batch: usize,
    room: usize,
    /// How many batches have begun.
    pub begun: usize,
    earlier: Vec<Option<usize>>,
    current: Vec<Option<usize>>,
}

impl Turns {
    pub fn new(spec: &ClusterSpec) -> Self {
        let workers = spec.nodes.iter().filter(|node| node.role == Role::Worker).count();
        let batch = spec.max_unavailable.map_or((workers / 10).max(1), usize::from);
        Self { batch, room: 0, begun: 0, earlier: Vec::new(), current: Vec::new() }
    }

    /// Gives the steps that the next node waits for.
    pub fn begin(&mut self, alone: bool) -> Vec<Option<usize>> {
        if self.room == 0 || alone {
            self.earlier = std::mem::take(&mut self.current);
            self.begun += 1;
            self.room = if alone { 1 } else { self.batch };
        }
        self.room -= 1;
        self.earlier.clone()
    }

    pub fn end(&mut self, step: Option<usize>) {
        self.current.push(step);
    }
}
