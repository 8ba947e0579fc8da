//! etcd's data on this host, and the guard that keeps etcd from starting without it.
//!
//! The etcd container mounts a symbolic link. That points at an empty folder until the member is sealed, and from then
//! on at its write-ahead log. With the log gone the link dangles, and the container cannot be created.

use std::path::{Path, PathBuf};

use serde_json::json;
use windlass_shared::{
    finding::{Code, Finding},
    wire::EtcdState,
};

use crate::{
    host::{HostError, file, paths},
    state::Member,
};

pub fn observe(member: Option<&Member>) -> Result<EtcdState, HostError> {
    let folder = member.map_or(paths::DEFAULT_ETCD_DIR, |member| &member.membership.etcd_dir);
    let sealed = member.and_then(|member| member.etcd_cluster_id.clone());
    Ok(EtcdState { has_data: has_data(folder)?, has_log: has_log(folder)?, sealed })
}

pub fn has_data(folder: &str) -> Result<bool, HostError> {
    holds_a_file(&Path::new(folder).join("member"))
}

pub fn refuse_foreign_data(folder: &str) -> Result<(), Finding> {
    if !has_data(folder)? {
        return Ok(());
    }
    let finding = Finding::new(Code::EtcdDataForeign, format!("{folder} holds etcd data that is not this cluster's."));
    Err(finding.evidence([format!("{folder}/member holds files")]))
}

fn holds_a_file(folder: &Path) -> Result<bool, HostError> {
    for entry in file::list(folder)? {
        if entry.is_symlink() || !entry.is_dir() || holds_a_file(&entry)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_log(folder: &str) -> Result<bool, HostError> {
    Ok(file::list(log_folder(folder))?.iter().any(|entry| file::name(entry).ends_with(".wal")))
}

fn log_folder(folder: &str) -> PathBuf {
    Path::new(folder).join("member/wal")
}

pub fn require_log(folder: &str) -> Result<(), Finding> {
    if has_log(folder)? {
        return Ok(());
    }
    let finding = Finding::new(Code::EtcdDataMissing, "etcd has run on this control plane, and its data is gone.");
    Err(finding.evidence([format!("{} holds no write-ahead log", log_folder(folder).display())]))
}

/// The link is set before the state is, so either may be the one that tells.
pub fn is_sealed(member: &Member) -> bool {
    member.etcd_cluster_id.is_some()
        || std::fs::read_link(paths::ETCD_GUARD).is_ok_and(|target| target != Path::new(paths::ETCD_GUARD_OPEN))
}

pub fn allow_bootstrap() -> Result<(), HostError> {
    file::make_folder(paths::ETCD_GUARD_OPEN, 0o700)?;
    file::link(paths::ETCD_GUARD, paths::ETCD_GUARD_OPEN)
}

pub fn seal(folder: &str) -> Result<(), Finding> {
    require_log(folder)?;
    Ok(file::link(paths::ETCD_GUARD, log_folder(folder))?)
}

/// A strategic merge patch for etcd's static pod.
pub fn guard_patch() -> String {
    let name = "windlass-etcd-guard";
    let mount = json!({"name": name, "mountPath": "/windlass-etcd-guard", "readOnly": true});
    let volume = json!({"name": name, "hostPath": {"path": paths::ETCD_GUARD, "type": "Directory"}});
    json!({"spec": {"containers": [{"name": "etcd", "volumeMounts": [mount]}], "volumes": [volume]}}).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_folders_are_no_data_and_a_database_is_no_log() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().to_str().unwrap();
        file::make_folder(log_folder(folder), 0o700).unwrap();
        assert!(!has_data(folder).unwrap());
        file::write(root.path().join("member/snap/db"), "", 0o600).unwrap();
        assert!(has_data(folder).unwrap());
        assert_eq!(require_log(folder).unwrap_err().code, Code::EtcdDataMissing);
        file::write(log_folder(folder).join("0-0.wal"), "", 0o600).unwrap();
        assert_eq!(require_log(folder), Ok(()));
    }
}
