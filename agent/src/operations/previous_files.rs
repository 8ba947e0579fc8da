//! A control plane's files from before a restart that has not ended.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{
    host::{HostError, file, paths},
    kubeadm,
};

const ETCD_MANIFEST: &str = kubeadm::MANIFESTS[0];

#[derive(Serialize, Deserialize)]
struct Saved {
    text: String,
    /// A certificate falls due by it.
    written: SystemTime,
}

/// After a restart that was cut off, those from before it are kept.
pub fn save() -> Result<(), HostError> {
    if Path::new(paths::PREVIOUS_FILES).exists() {
        return Ok(());
    }
    let configs = [paths::KUBEADM_LOCAL, paths::KUBEADM_PUBLISHED].map(PathBuf::from);
    let mut files = BTreeMap::new();
    for path in kubeadm::leaf_files().chain(kubeadm::manifests()).chain(configs) {
        if let Some(text) = file::read(&path)? {
            let written = fs::metadata(&path).and_then(|it| it.modified()).map_err(HostError::io("read", &path))?;
            files.insert(path, Saved { text, written });
        }
    }
    file::write(paths::PREVIOUS_FILES, serde_json::to_vec(&files).expect("the paths are text"), 0o600).map(drop)
}

fn read() -> Result<BTreeMap<PathBuf, Saved>, HostError> {
    let saved = serde_json::from_str(&file::read(paths::PREVIOUS_FILES)?.unwrap_or_default());
    saved.map_err(|_| HostError::malformed(paths::PREVIOUS_FILES, "it is damaged"))
}

fn etcd_image() -> Option<String> {
    kubeadm::manifest_value(ETCD_MANIFEST, "image:")
}

fn runs_another_etcd(path: &Path, text: &str, image: Option<&str>) -> bool {
    path.ends_with(ETCD_MANIFEST) && image.is_some_and(|image| !text.split_whitespace().any(|word| word == image))
}

pub fn have_another_etcd() -> Result<bool, HostError> {
    let image = etcd_image();
    Ok(read()?.iter().any(|(path, saved)| runs_another_etcd(path, &saved.text, image.as_deref())))
}

/// Another etcd that may have served stays, since it may have changed the data's format.
pub fn put_back(etcd_may_have_served: bool) -> Result<(), HostError> {
    write_back(read()?, etcd_image().filter(|_| etcd_may_have_served).as_deref())
}

fn write_back(files: BTreeMap<PathBuf, Saved>, staying_etcd: Option<&str>) -> Result<(), HostError> {
    for (path, Saved { text, written }) in files {
        if !runs_another_etcd(&path, &text, staying_etcd) {
            file::write(&path, text, if path.extension().is_some_and(|it| it == "crt") { 0o644 } else { 0o600 })?;
            File::open(&path).and_then(|it| it.set_modified(written)).map_err(HostError::io("write", &path))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_files_go_back_but_that_of_another_etcd_which_has_served() {
        let old = "image: etcd:3.5.21\n";
        for (served, etcd) in [(None, old), (Some("etcd:3.5.21"), old), (Some("etcd:3.5.2"), "new")] {
            let folder = tempfile::tempdir().unwrap();
            let paths = [ETCD_MANIFEST, "kube-apiserver.yaml"].map(|name| folder.path().join(name));
            paths.iter().for_each(|path| fs::write(path, "new").unwrap());
            let saved = paths.clone().map(|path| (path, Saved { text: old.into(), written: SystemTime::now() }));

            write_back(saved.into(), served).unwrap();

            assert_eq!(paths.map(|path| fs::read_to_string(path).unwrap()), [etcd, old], "{served:?}");
        }
    }
}
