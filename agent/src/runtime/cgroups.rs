//! Keeps containerd from losing pods when it restarts under cgroup v1.
//!
//! systemd can move a new pod's first process up into the pod's `devices` cgroup. runc looks for processes only in the
//! container's own, so a containerd that starts takes the sandbox for a leak, and the kubelet restarts the pod.

use std::{fs, path::Path};

const DEVICES: &str = "/sys/fs/cgroup/devices";

pub fn return_strays() {
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Ok(groups) = fs::read_to_string(process.path().join("cgroup")) else { continue };
        let Some(home) = home_of_stray(&groups).map(|scope| Path::new(DEVICES).join(scope)) else { continue };
        let id = process.file_name();
        let moved =
            fs::create_dir_all(&home).and_then(|()| fs::write(home.join("cgroup.procs"), id.as_encoded_bytes()));
        if let Err(error) = moved {
            tracing::warn!("cannot return process {} to {}: {error}", id.display(), home.display());
        }
    }
}

/// From the text of `/proc/ID/cgroup`.
fn home_of_stray(groups: &str) -> Option<&str> {
    let group = |controller| groups.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller));
    let (own, devices) = (group("name=systemd:/")?, group("devices:/")?);
    let (pod, scope) = own.rsplit_once('/')?;
    (scope.starts_with("cri-containerd-") && Path::new(pod).starts_with(devices)).then_some(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_containers_process_above_its_own_group_is_a_stray() {
        let scope = "kubepods.slice/pod.slice/cri-containerd-1.scope";
        for (own, devices, is_stray) in [
            (scope, "kubepods.slice/pod.slice", true),
            (scope, "kubepods.slice", true),
            (scope, scope, false),
            (scope, "elsewhere", false),
            ("system.slice/ssh.service", "system.slice", false),
        ] {
            let groups = format!("9:name=systemd:/{own}\n5:devices:/{devices}\n0::/\n");
            assert_eq!(home_of_stray(&groups), is_stray.then_some(own), "{groups}");
        }
        assert_eq!(home_of_stray(&format!("0::/{scope}\n")), None);
    }
}
