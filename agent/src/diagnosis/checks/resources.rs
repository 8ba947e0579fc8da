//! Disk, memory, CPUs, swap and cgroups.

use std::{num::NonZero, path::Path};

use nix::sys::statvfs::{FsFlags, statvfs};
use windlass_shared::{
    finding::{Code, Finding, Severity},
    spec::Role,
    wire::HostCheck,
};

use super::kubelet_setting;
use crate::{diagnosis::evidence::text, host::paths};

const IMAGES_DIR: &str = "/var/lib/containerd";
const MIB: u64 = 1 << 20;
const MIN_FREE_MIB: u64 = 256;
/// kubeadm's own minimum for a control plane.
const CONTROL_PLANE_MIB: u64 = 1700;
const WORKER_MIB: u64 = 400;
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

#[derive(Clone)]
struct Disk {
    folder: String,
    total: u64,
    free: u64,
    has_inodes: bool,
    is_writable: bool,
}

#[derive(Clone)]
struct Resources {
    disks: Vec<Disk>,
    memory_mib: Option<u64>,
    cpus: usize,
    swaps: Vec<String>,
    is_cgroup_v2: bool,
    controllers: Vec<String>,
}

pub fn check(check: &HostCheck) -> Vec<Finding> {
    judge(&read(check), check)
}

pub fn full_disks(etcd_dir: &str) -> Vec<Finding> {
    disks(etcd_dir).iter().find_map(|disk| full(disk, 0)).into_iter().collect()
}

fn disks(etcd_dir: &str) -> Vec<Disk> {
    let read = |folder: &str| {
        let found = Path::new(folder).ancestors().find_map(|path| statvfs(path).ok())?;
        Some(Disk {
            folder: folder.to_owned(),
            total: found.blocks() * found.fragment_size(),
            free: found.blocks_available() * found.fragment_size(),
            // Some file systems have no fixed number of inodes, and report none.
            has_inodes: found.files() == 0 || found.files_available() > 0,
            is_writable: !found.flags().contains(FsFlags::ST_RDONLY),
        })
    };
    [paths::KUBELET_DIR, IMAGES_DIR, etcd_dir].into_iter().filter_map(read).collect()
}

fn read(check: &HostCheck) -> Resources {
    let unified = Path::new("/sys/fs/cgroup/cgroup.controllers");
    let controllers = if unified.exists() { text(unified) } else { text("/proc/self/cgroup") };
    let kib = |line: &str| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok();
    Resources {
        disks: disks(&check.etcd_dir),
        memory_mib: text("/proc/meminfo").lines().find_map(kib).map(|kib| kib / 1024),
        cpus: std::thread::available_parallelism().map_or(1, NonZero::get),
        swaps: text("/proc/swaps").lines().skip(1).map(str::to_owned).collect(),
        is_cgroup_v2: unified.exists(),
        controllers: controllers.split([' ', '\n', ':', ',']).map(str::to_owned).collect(),
    }
}

fn judge(host: &Resources, check: &HostCheck) -> Vec<Finding> {
    let default_eviction = kubelet_setting(check, "eviction-hard", "evictionHard").is_none();
    let evicts_below = |disk: &Disk| match disk.folder.as_str() {
        paths::KUBELET_DIR if default_eviction => 10,
        IMAGES_DIR if default_eviction => 15,
        _ => 0,
    };
    let mut findings = Vec::from_iter(host.disks.iter().find_map(|disk| full(disk, evicts_below(disk))));

    let needed = if check.role == Role::ControlPlane { CONTROL_PLANE_MIB } else { WORKER_MIB };
    if let Some(mib) = host.memory_mib.filter(|mib| *mib < needed) {
        let summary = format!("The host has less than the {needed} MiB of memory that a {} node needs.", check.role);
        findings.push(Finding::new(Code::HostTooSmall, summary).evidence([format!("it has {mib} MiB")]));
    }
    if check.role == Role::ControlPlane && host.cpus < 2 {
        let summary = "The control plane has one CPU, and kubeadm asks for two.";
        findings.push(Finding::new(Code::HostTooSmall, summary).severity(Severity::Warning));
    }

    let is_off = |flag, field| kubelet_setting(check, flag, field).is_some_and(|value| value == "false");
    if !host.swaps.is_empty() && !is_off("fail-swap-on", "failSwapOn") {
        findings.push(Finding::new(Code::SwapOn, "Swap is on, so the kubelet will not start.").evidence(&host.swaps));
    }
    if !host.is_cgroup_v2 && check.version.minor >= 35 && !is_off("fail-cgroupv1", "failCgroupV1") {
        let summary = "The host uses cgroup v1, which the kubelet refuses from 1.35 on.";
        findings.push(Finding::new(Code::CgroupsUnusable, summary).evidence(["/sys/fs/cgroup is not cgroup2"]));
    }
    let missing: Vec<_> =
        CONTROLLERS.into_iter().filter(|name| !host.controllers.iter().any(|has| has == name)).collect();
    if !missing.is_empty() {
        let summary = format!("The kernel offers no cgroup controller for {}.", missing.join(", "));
        findings.push(Finding::new(Code::CgroupsUnusable, summary));
    }
    findings
}

fn full(disk: &Disk, min_percent: u64) -> Option<Finding> {
    let problem = match disk {
        Disk { is_writable: false, .. } => {
            let finding =
                Finding::new(Code::DiskReadOnly, format!("The disk that holds {} is read-only.", disk.folder));
            return Some(finding.evidence([format!("{} is on a mount with the flag `ro`", disk.folder)]));
        }
        Disk { has_inodes: false, .. } => "has no inodes left".to_owned(),
        _ if disk.free < MIN_FREE_MIB * MIB => "is full".to_owned(),
        _ if disk.free < disk.total / 100 * min_percent => {
            format!("has less than {min_percent}% free, at which the kubelet evicts pods")
        }
        _ => return None,
    };
    let finding = Finding::new(Code::DiskFull, format!("The disk that holds {} {problem}.", disk.folder));
    Some(finding.evidence([format!("{} MiB of {} MiB are free", disk.free / MIB, disk.total / MIB)]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::example, *};

    fn healthy() -> Resources {
        let disk = Disk {
            folder: IMAGES_DIR.into(),
            total: 9000 * MIB,
            free: 5000 * MIB,
            has_inodes: true,
            is_writable: true,
        };
        let controllers = CONTROLLERS.map(str::to_owned).into();
        Resources {
            disks: vec![disk],
            memory_mib: Some(1900),
            cpus: 2,
            swaps: vec![],
            is_cgroup_v2: false,
            controllers,
        }
    }

    fn codes(change: impl FnOnce(&mut Resources, &mut HostCheck)) -> Vec<Code> {
        let (mut host, mut check) = (healthy(), example(json!({})));
        change(&mut host, &mut check);
        judge(&host, &check).iter().map(|finding| finding.code).collect()
    }

    #[test]
    fn each_shortage_is_named() {
        assert_eq!(codes(|_, _| ()), []);
        assert_eq!(codes(|host, _| host.disks[0].free = 1000 * MIB), [Code::DiskFull]);
        assert_eq!(codes(|host, _| host.disks[0].has_inodes = false), [Code::DiskFull]);
        assert_eq!(codes(|host, _| host.memory_mib = Some(950)), [Code::HostTooSmall]);
        assert_eq!(codes(|host, _| host.swaps.push("/swap.img".into())), [Code::SwapOn]);
        assert_eq!(codes(|host, _| host.controllers.truncate(2)), [Code::CgroupsUnusable]);
        assert_eq!(codes(|_, check| check.version.minor = 35), [Code::CgroupsUnusable]);
    }

    #[test]
    fn the_users_settings_and_the_role_are_honoured() {
        let tolerant = |host: &mut Resources, check: &mut HostCheck| {
            (host.disks[0].free, host.memory_mib, check.role) = (1000 * MIB, Some(950), Role::Worker);
            host.swaps.push("/swap.img".into());
            check.kubelet.config.extend([("failSwapOn".into(), json!(false)), ("evictionHard".into(), json!({}))]);
        };
        assert_eq!(codes(tolerant), []);
    }
}
