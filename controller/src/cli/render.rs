//! Results as text for people.

use std::collections::{BTreeMap, HashMap, HashSet};

use windlass_shared::{finding::Finding, name::Name};

use crate::report::{ClusterStatus, ClusterSummary, NodeStatus, Orphans, Report, StepReport, Timing};

const NAMES_PER_LINE: usize = 8;

pub fn place(node: &Option<Name>) -> &str {
    node.as_ref().map_or("cluster", Name::as_str)
}

pub fn seconds(milliseconds: u64) -> String {
    format!("{:.1}s", milliseconds as f64 / 1000.0)
}

/// Joins those that are not empty.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub fn findings(findings: &[Finding]) -> String {
    paragraphs(findings.iter().map(Finding::to_string))
}

/// Nodes with the same steps are shown together.
pub fn plan(name: &str, report: &Report) -> String {
    let mut by_node: BTreeMap<&Option<Name>, Vec<String>> = BTreeMap::new();
    for StepReport { node, action, detail } in &report.steps {
        let line = if detail.is_empty() { format!("    {action}") } else { format!("    {action}: {detail}") };
        by_node.entry(node).or_default().push(line);
    }
    let not_observed: HashSet<_> = report.not_observed.iter().collect();
    let mut groups: HashMap<_, Vec<&str>> = HashMap::new();
    for (node, steps) in by_node {
        let unseen = node.as_ref().is_some_and(|node| not_observed.contains(node));
        groups.entry((steps.join("\n"), unseen, node.is_none())).or_default().push(place(node));
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|((_, _, whole_cluster), nodes)| (*whole_cluster, nodes[0]));
    let groups = groups.into_iter().map(|((steps, unseen, _), nodes)| {
        let names = nodes.chunks(NAMES_PER_LINE).map(|names| names.join(", ")).collect::<Vec<_>>().join(",\n  ");
        format!("  {names}{}\n{steps}", if unseen { " (not observed yet; taken to be clean)" } else { "" })
    });
    let heading = match report.steps.len() {
        0 if report.failed() => String::new(),
        0 => format!("Nothing to do on the hosts of {name}."),
        1 => format!("Plan for {name}, 1 step:"),
        count => format!("Plan for {name}, {count} steps:"),
    };
    paragraphs([heading].into_iter().chain(groups).chain([findings(&report.findings)]))
}

pub fn timings(path: &[Timing]) -> String {
    if path.is_empty() {
        return String::new();
    }
    let rows = path.iter().map(|step| {
        let took = seconds(step.end_ms.saturating_sub(step.start_ms));
        [seconds(step.start_ms), took, place(&step.node).to_owned(), step.action.to_string()]
    });
    format!("Critical path:\n{}", table(["START", "TOOK", "NODE", "STEP"], rows))
}

pub fn clusters(clusters: &[ClusterSummary]) -> String {
    if clusters.is_empty() {
        return "No clusters. `windlass init` prints a file to start from.".into();
    }
    let rows = clusters.iter().map(|cluster| {
        [
            cluster.name.to_string(),
            cluster.phase.to_string(),
            cluster.kubernetes_version.to_string(),
            cluster.control_planes.to_string(),
            cluster.workers.to_string(),
            if cluster.protect { "yes" } else { "no" }.to_owned(),
            format!("{:.0}", cluster.created),
        ]
    });
    table(["NAME", "PHASE", "VERSION", "CONTROL-PLANES", "WORKERS", "PROTECTED", "CREATED"], rows)
}

pub fn orphans(orphans: &Orphans) -> String {
    let clusters = orphans.clusters.iter().map(|cluster| {
        let rows = cluster.resources.iter().map(|it| {
            let place = it.zone.as_ref().unwrap_or(&it.region).clone();
            [it.provider.to_string(), it.kind.to_string(), it.id.clone(), it.name.clone(), place, it.state.to_string()]
        });
        let resources = table(["CLOUD", "KIND", "ID", "NAME", "PLACE", "STATE"], rows);
        format!("Cluster {}, with the id {}:\n{resources}", cluster.name, cluster.id)
    });
    let searched = crate::render::commas(&orphans.searched);
    let verdict = match (orphans.clusters.is_empty(), searched.is_empty()) {
        (_, true) => String::new(),
        (true, false) => format!("No orphans in {searched}."),
        (false, false) => {
            format!("Looked in {searched}. These may be a colleague's. If one is not: windlass orphans --remove ID")
        }
    };
    paragraphs(clusters.chain([findings(&orphans.findings), verdict]))
}

pub fn status(status: &ClusterStatus) -> String {
    paragraphs([
        format!("{}: {}, Kubernetes {}", status.name, status.phase, status.kubernetes_version),
        table(["NODE", "ROLE", "ADDRESS", "NODE-IP", "STATE", "KUBELET", "API"], status.nodes.iter().map(node_row)),
        findings(&status.findings),
    ])
}

fn node_row(node: &NodeStatus) -> [String; 7] {
    let state = match (node.ready, node.reachable) {
        (true, true) => "ready",
        (true, false) => "ready, agent unreachable",
        (false, true) => "not ready",
        (false, false) => "unreachable",
    };
    let api = match node.api.as_ref().map(|api| (api.ready, api.failing.first())) {
        None => "-".to_owned(),
        Some((true, _)) => "ready".to_owned(),
        Some((false, None)) => "not ready".to_owned(),
        Some((false, Some(failing))) => format!("{} fails since {:.0}", failing.check, failing.since),
    };
    let kubelet = node.kubelet_version.as_deref().unwrap_or("-").to_owned();
    let address = node.address.clone().unwrap_or_else(|| "dials in".to_owned());
    [
        node.name.to_string(),
        node.role.to_string(),
        address,
        crate::render::commas(&node.node_ips),
        state.to_owned(),
        kubelet,
        api,
    ]
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Action;

    #[test]
    fn a_plan_groups_equal_nodes_and_marks_unobserved_ones() {
        let step = |node: &str, action| StepReport { node: node.parse().ok(), action, detail: String::new() };
        let report = Report {
            steps: vec![
                step("", Action::InstallAddons),
                step("c", Action::Join),
                step("b", Action::Join),
                step("a", Action::Join),
            ],
            not_observed: vec!["b".parse().unwrap()],
            ..Report::default()
        };
        assert_eq!(
            plan("demo", &report),
            "Plan for demo, 4 steps:\n\n  a, c\n    join\n\n  b (not observed yet; taken to be clean)\n    join\n\n  \
             cluster\n    install-addons"
        );
    }
}
