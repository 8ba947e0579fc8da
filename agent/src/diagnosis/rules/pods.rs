//! Containers that exit, pods that the kubelet cannot start, and components that run in vain.

use windlass_shared::finding::{Code, Finding};

use crate::diagnosis::{
    cause::{Cause, explained},
    component::Component,
    decisive_lines,
    evidence::containers::{Exit, Workload},
    lines::{entries, mentions},
};

const SIGNAL_EXITS: [i32; 2] = [137, 143];
const TROUBLE_WORDS: [&str; 4] =
    ["error syncing pod", "mountvolume.setup failed", "failed to admit pod", "pod admission denied"];

fn cause(exit: &Exit) -> Cause {
    match exit.lines.first() {
        _ if exit.reason == "OOMKilled" => Cause::Unknown,
        // The kubelet ended it, for a new manifest or a slow probe.
        _ if exit.code == 0 || SIGNAL_EXITS.contains(&exit.code) => Cause::Passing,
        Some(line) => Cause::of(line),
        None => Cause::Unknown,
    }
}

/// Tells of the first exit that had a cause of its own, or else of the last one.
pub fn exited(workload: &Workload) -> Option<Finding> {
    let last = workload.exits.last().filter(|_| workload.has_exited())?;
    let exit = workload.exits.iter().find(|exit| cause(exit) != Cause::Passing).unwrap_or(last);
    let code = workload.component().map_or(Code::SystemPodFailed, Component::code);
    let finding = match exit.reason.as_str() {
        "OOMKilled" => Finding::new(code, format!("{} is killed for lack of memory.", workload.name)),
        "StartError" => explained(code, &format!("The runtime cannot start {}", workload.name), &exit.lines),
        _ => explained(code, &format!("{} exits", workload.name), &exit.lines),
    };
    let latest = last.lines.first().filter(|line| !exit.lines.contains(line));
    Some(
        finding.evidence([format!("pod {}: exit code {} ({})", workload.pod, exit.code, exit.reason)]).evidence(latest),
    )
}

/// The deepest component whose exits show that it will not come up.
pub fn hopeless(workloads: &[Workload]) -> Option<Finding> {
    let is_down = |component| workloads.iter().any(|each| each.component() == Some(component) && !each.is_running());
    let is_final = |workload: &&Workload| {
        let causes = workload.exits.iter().map(cause);
        let excused = [Component::Etcd, Component::ApiServer]
            .into_iter()
            .any(|needed| Some(needed) < workload.component() && is_down(needed));
        Cause::is_final(causes.filter(|cause| !excused || *cause == Cause::Setting))
    };
    workloads.iter().filter(is_final).filter_map(exited).min_by_key(|finding| finding.code)
}

/// Why the kubelet could not start a pod of kube-system, oldest first.
#[derive(Debug)]
pub struct Trouble {
    pub pod: String,
    pub errors: Vec<String>,
}

impl Trouble {
    pub fn is_final(&self) -> bool {
        Cause::is_final(self.errors.iter().map(|error| Cause::of(error)))
    }

    pub fn finding(&self) -> Finding {
        let first = self.errors.iter().find(|error| Cause::of(error) != Cause::Passing).or(self.errors.last());
        not_started(&self.pod, first.map_or("", String::as_str))
    }
}

pub fn not_started(pod: &str, error: &str) -> Finding {
    let component = Component::of_pod(pod);
    let name = component.map_or(pod, |component| component.name());
    let (code, what) = match error {
        _ if mentions(error, &["errimage", "imagepull", "invalidimagename", "failed to pull"]) => {
            (Code::ImagePullFailed, format!("The kubelet cannot pull an image for {name}"))
        }
        _ if mentions(error, &["sandbox"]) => {
            (Code::SandboxFailed, format!("The runtime cannot set up the pod of {name}"))
        }
        _ => (component.map_or(Code::SystemPodFailed, Component::code), format!("The kubelet cannot start {name}")),
    };
    let root = error.rsplit("desc = ").next().unwrap_or(error).trim_end_matches('"');
    explained(code, &what, &[root.to_owned(), format!("pod {pod}")])
}

/// From the kubelet's journal, for pods that have no container now. Deepest component first.
pub fn troubles(journal: &[String], workloads: &[Workload]) -> Vec<Trouble> {
    let mut troubles: Vec<Trouble> = Vec::new();
    for line in entries(journal) {
        if !mentions(&line, &TROUBLE_WORDS) || line.contains("CrashLoopBackOff") {
            continue;
        }
        let line = line.replace('\\', "");
        let named = line.split_once("pod=\"kube-system/").or_else(|| line.split_once(") pod \""));
        let Some(pod) = named.and_then(|(_, rest)| rest.split('"').next()) else { continue };
        if workloads.iter().any(|workload| workload.pod == pod) {
            continue;
        }
        let error =
            ["err=\"", "Error: ", "] "].iter().find_map(|start| line.split_once(start)).map_or(&*line, |at| at.1);
        let error = error.split("\" pod=").next().unwrap_or(error).to_owned();
        match troubles.iter_mut().find(|trouble| trouble.pod == pod) {
            Some(trouble) => trouble.errors.push(error),
            None => troubles.push(Trouble { pod: pod.to_owned(), errors: vec![error] }),
        }
    }
    troubles.sort_by_key(|trouble| Component::of_pod(&trouble.pod).map_or(usize::MAX, |component| component as usize));
    troubles
}

/// The lines with which a running component says that it cannot do its work.
pub fn complaints(component: Component, log: &[String]) -> Vec<String> {
    let is_complaint = |line: &String| match component {
        Component::Etcd => mentions(line, &["cluster id mismatch"]),
        Component::ApiServer => {
            line.contains("createTransport") && mentions(line, &["connection refused", "tls: ", "x509", "no such host"])
        }
        Component::KubeProxy => {
            mentions(line, &["failed to execute iptables", "failed to ensure chain", "sync failed"])
        }
        Component::ControllerManager | Component::Scheduler | Component::CoreDns => mentions(line, &["x509: "]),
    };
    entries(log).into_iter().filter(is_complaint).collect()
}

pub fn in_vain(component: Component, complaints: &[String]) -> Finding {
    let (code, what) = match component {
        Component::Etcd => (Code::EtcdSplit, "etcd's peers belong to another cluster".to_owned()),
        Component::ApiServer => {
            (component.code(), "etcd is healthy, but kube-apiserver cannot connect to it".to_owned())
        }
        _ => (component.code(), format!("{} runs, but cannot do its work", component.name())),
    };
    explained(code, &what, &decisive_lines(complaints))
}

/// The API server's refusals of the Node object, once they are final.
pub fn registration(journal: &[String]) -> Option<Finding> {
    let is_lasting = |line: &&String| {
        line.contains("Unable to register node") && (line.contains("proxyconnect") || Cause::of(line) != Cause::Passing)
    };
    let refusals: Vec<_> = journal.iter().filter(is_lasting).cloned().collect();
    // The first tries come within a second or two, while the API server may still be starting.
    (refusals.len() >= 5)
        .then(|| explained(Code::KubeletFailed, "The kubelet cannot register", &decisive_lines(&refusals)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cri::ContainerState;

    fn dead(name: &str, lines: &[&str]) -> Workload {
        let exits = lines.iter().map(|line| Exit { code: 1, lines: vec![(*line).to_owned()], ..Exit::default() });
        Workload { name: name.into(), state: ContainerState::Exited, exits: exits.collect(), ..Workload::default() }
    }

    #[test]
    fn a_dead_etcd_is_named_and_not_the_api_server() {
        let api = dead("kube-apiserver", &["odd", "odd"]);
        assert!(hopeless(&[api.clone(), dead("etcd", &["wal: crc mismatch"])]).is_none());
        let found = hopeless(&[api.clone(), dead("etcd", &["wal: crc mismatch", "later words"])]).unwrap();
        assert_eq!((found.code, found.summary.as_str()), (Code::EtcdFailed, "etcd exits: wal: crc mismatch."));
        assert_eq!(hopeless(&[api]).unwrap().code, Code::ApiServerFailed);
    }

    #[test]
    fn a_slow_or_recovered_component_is_not_given_up() {
        assert!(hopeless(&[dead("kube-scheduler", &["Leaderelection lost"; 4])]).is_none());
        let bad_flag = dead("kube-apiserver", &["Error: unknown flag: --insecure-port"]);
        assert!(hopeless(std::slice::from_ref(&bad_flag)).unwrap().summary.contains("--insecure-port"));
        assert!(hopeless(&[Workload { state: ContainerState::Running, ..bad_flag }]).is_none());
    }

    #[test]
    fn the_kubelets_journal_says_why_a_pod_has_no_container() {
        let journal = [
            r#"E0102 1 a.go:1] "Error syncing pod, skipping" err="failed to \"CreatePodSandbox\": rpc error: code = Unknown desc = sandbox network: failed to find plugin \\\"calico\\\" in path\"" pod="kube-system/coredns-1" podUID="1""#,
            r#"E0102 1 a.go:1] Operation failed. Error: MountVolume.SetUp failed for volume "a" (UniqueName: "b") pod "kube-proxy-1" (UID: "2") : configmap "kube-root-ca.crt" not found"#,
            r#"E0102 1 a.go:1] Operation failed. Error: MountVolume.SetUp failed for volume "a" (UniqueName: "b") pod "etcd-a" (UID: "3") : hostPath type check failed: /x is not a file"#,
        ]
        .map(str::to_owned);
        let found = troubles(&journal, &[]);
        let verdicts: Vec<_> = found.iter().map(|trouble| (trouble.finding().code, trouble.is_final())).collect();
        assert_eq!(verdicts, [(Code::EtcdFailed, true), (Code::KubeProxyFailed, false), (Code::SandboxFailed, true)]);
        assert!(found[2].finding().summary.ends_with("failed to find plugin \"calico\" in path."));
        assert_eq!(troubles(&journal, &[Workload { pod: "etcd-a".into(), ..Workload::default() }]).len(), 2);
    }
}
