//! The files that carry a node's kubelet settings.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use windlass_shared::{
    finding::{Code, Finding},
    spec::KubeletSpec,
    wire::{Membership, OWN_DROP_IN},
};

use super::drop_in;
use crate::host::{HostError, file, paths};

/// The first line of every drop-in that windlass may replace or remove.
const MARKER: &str = "# Written by windlass";

#[derive(Clone)]
pub struct Files {
    drop_in_dir: PathBuf,
    drop_ins: BTreeMap<String, String>,
    config_path: PathBuf,
    config: Option<String>,
}

impl Files {
    /// Writing these removes all of windlass's.
    pub fn none() -> Self {
        Self {
            drop_in_dir: paths::KUBELET_DROP_IN_DIR.into(),
            drop_ins: BTreeMap::new(),
            config_path: paths::KUBELET_OWN_CONFIG.into(),
            config: None,
        }
    }

    pub fn of(membership: &Membership, spec: &KubeletSpec) -> Self {
        let own = (OWN_DROP_IN.to_owned(), drop_in::render(membership, &spec.args));
        let mark = |(name, text)| (name, format!("{MARKER}, which undoes changes made here.\n{text}"));
        let mut config = spec.config.clone();
        config.insert("apiVersion".into(), "kubelet.config.k8s.io/v1beta1".into());
        config.insert("kind".into(), "KubeletConfiguration".into());
        Self {
            drop_ins: spec.drop_ins.clone().into_iter().chain([own]).map(mark).collect(),
            config: Some(format!("{:#}\n", serde_json::Value::Object(config))),
            ..Self::none()
        }
    }

    pub fn are_in_place(&self) -> Result<bool, HostError> {
        Ok(self.marked_drop_ins()? == self.drop_ins && file::read(&self.config_path)? == self.config)
    }

    pub fn check_for_conflicts(&self) -> Result<(), Finding> {
        let marked = self.marked_drop_ins()?;
        for name in self.drop_ins.keys() {
            if file::name(Path::new(name)) != name {
                return Err(HostError::malformed(format!("the drop-in name {name:?}"), "it is a path").into());
            }
            let path = self.drop_in_dir.join(name);
            if !marked.contains_key(name) && path.symlink_metadata().is_ok() {
                let summary = format!("The kubelet already has a drop-in {name} that windlass did not write.");
                let evidence = format!("{} does not start with \"{MARKER}\"", path.display());
                return Err(Finding::new(Code::DropInConflict, summary).evidence([evidence]));
            }
        }
        Ok(())
    }

    /// Answers whether a drop-in changed, which systemd must then load.
    pub fn write(&self) -> Result<bool, Finding> {
        self.check_for_conflicts()?;
        match &self.config {
            Some(config) => file::write(&self.config_path, config, 0o600)?,
            None => file::remove(&self.config_path)?,
        };
        let mut changed = false;
        for (name, text) in &self.drop_ins {
            changed |= file::write(self.drop_in_dir.join(name), text, 0o644)?;
        }
        for name in self.marked_drop_ins()?.keys().filter(|name| !self.drop_ins.contains_key(*name)) {
            changed |= file::remove(self.drop_in_dir.join(name))?;
        }
        Ok(changed)
    }

    fn marked_drop_ins(&self) -> Result<BTreeMap<String, String>, HostError> {
        let mut marked = BTreeMap::new();
        for path in file::list(&self.drop_in_dir)?.iter().filter(|path| path.is_file() && !path.is_symlink()) {
            let name = file::name(path);
            let bytes = file::optional(fs::read(path)).map_err(HostError::io("read", path))?.unwrap_or_default();
            // A user's backup of one of ours has the marker too, but is no drop-in.
            let is_ours = name.ends_with(".conf") || name.starts_with(file::TEMPORARY_PREFIX);
            if is_ours && bytes.starts_with(MARKER.as_bytes()) {
                marked.insert(name.to_owned(), String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Ok(marked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::tests::worker;

    fn files(root: &Path, drop_ins: &[&str], max_pods: u32) -> Files {
        let spec = KubeletSpec {
            config: [("maxPods".to_owned(), max_pods.into())].into_iter().collect(),
            drop_ins: drop_ins.iter().map(|name| (name.to_string(), "[Service]\n".into())).collect(),
            ..KubeletSpec::default()
        };
        Files { drop_in_dir: root.join("units"), config_path: root.join("config"), ..Files::of(&worker(), &spec) }
    }

    #[test]
    fn only_a_changed_drop_in_needs_a_reload() {
        let root = tempfile::tempdir().unwrap();
        assert!(files(root.path(), &["20-a.conf"], 1).write().unwrap());
        let changed = files(root.path(), &["20-a.conf"], 2);
        assert!(!changed.are_in_place().unwrap());
        assert!(!changed.write().unwrap());
        assert!(changed.are_in_place().unwrap());
        assert!(files(root.path(), &[], 2).write().unwrap());
        assert!(!root.path().join("units/20-a.conf").exists());
    }

    #[test]
    fn the_users_own_drop_in_is_neither_replaced_nor_removed() {
        let root = tempfile::tempdir().unwrap();
        let own = root.path().join("units/50-own.conf");
        file::write(&own, "mine", 0o644).unwrap();
        assert_eq!(files(root.path(), &["50-own.conf"], 1).write().unwrap_err().code, Code::DropInConflict);
        assert!(!root.path().join("config").exists());
        files(root.path(), &[], 1).write().unwrap();
        assert_eq!(file::read(&own).unwrap().as_deref(), Some("mine"));
    }

    #[test]
    fn a_name_cannot_leave_the_folder() {
        let root = tempfile::tempdir().unwrap();
        assert!(files(root.path(), &["../out.conf"], 1).write().is_err());
        assert!(!root.path().join("out.conf").exists());
    }
}
