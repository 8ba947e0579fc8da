//! Removes trees without following a symbolic link or entering a mount.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

use super::{HostError, file};

/// Mounts are known by their paths, since a bind mount can have the device of the folder that it is in.
pub struct Remover {
    mounts: HashSet<PathBuf>,
    in_the_way: Vec<PathBuf>,
}

impl Remover {
    pub fn new(mounts: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { mounts: mounts.into_iter().collect(), in_the_way: Vec::new() }
    }

    /// Removes all that is in `folder`, which may itself be a link or a mount.
    pub fn empty(&mut self, folder: impl AsRef<Path>) -> Result<(), HostError> {
        let entries = file::list(&folder)?;
        self.remove(folder, entries.iter().filter_map(|entry| entry.file_name()))
    }

    /// Removes these relative paths from `folder`, which may itself be a link or a mount.
    pub fn remove(
        &mut self,
        folder: impl AsRef<Path>,
        names: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<(), HostError> {
        let found = file::optional(folder.as_ref().canonicalize()).map_err(HostError::io("find", &folder))?;
        let Some(folder) = found else { return Ok(()) };
        for name in names {
            let path = folder.join(name);
            match path.ancestors().take_while(|above| *above != folder).find(|above| self.mounts.contains(*above)) {
                Some(mount) => self.in_the_way.push(mount.to_owned()),
                None => self.remove_tree(&path)?,
            }
        }
        File::open(&folder).and_then(|folder| folder.sync_all()).map_err(HostError::io("flush", &folder))
    }

    /// The mounts that were met and left.
    pub fn finish(mut self) -> Vec<PathBuf> {
        self.in_the_way.sort();
        self.in_the_way.dedup();
        self.in_the_way
    }

    fn remove_tree(&mut self, path: &Path) -> Result<(), HostError> {
        if self.mounts.contains(path) {
            self.in_the_way.push(path.to_owned());
            return Ok(());
        }
        let Some(found) = file::optional(path.symlink_metadata()).map_err(HostError::io("find", path))? else {
            return Ok(());
        };
        if !found.is_dir() {
            return fs::remove_file(path).map_err(HostError::io("remove", path));
        }
        if !self.mounts.iter().any(|mount| mount.starts_with(path)) {
            // This follows no link, even one that is put in while it runs.
            return fs::remove_dir_all(path).map_err(HostError::io("remove", path));
        }
        file::list(path)?.iter().try_for_each(|entry| self.remove_tree(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[&str]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in files {
            file::write(root.join(name), "data", 0o600).unwrap();
        }
        (folder, root)
    }

    #[test]
    fn links_are_removed_and_their_targets_spared() {
        let (_folder, root) = tree(&["kubelet/pods/a/file", "volume/rows"]);
        file::link(root.join("kubelet/pods/a/link"), root.join("volume")).unwrap();
        file::link(root.join("kubelet/link"), root.join("volume")).unwrap();
        Remover::new([]).empty(root.join("kubelet")).unwrap();
        assert!(file::list(root.join("kubelet")).unwrap().is_empty());
        assert!(root.join("volume/rows").exists());
    }

    #[test]
    fn a_mount_is_left_and_named_unless_it_is_the_folder_itself() {
        let (_folder, root) = tree(&["pods/a/volume/rows", "pods/a/file", "pods/b/file"]);
        let mut remover = Remover::new([root.clone(), root.join("pods/a/volume")]);
        remover.empty(&root).unwrap();
        remover.remove(&root, ["pods/a/volume/rows"]).unwrap();
        assert_eq!(remover.finish(), [root.join("pods/a/volume")]);
        assert!(root.join("pods/a/volume/rows").exists());
        assert!(!root.join("pods/a/file").exists() && !root.join("pods/b").exists());
    }
}
