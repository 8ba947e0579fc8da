//! The index of an archive from `windlass airgap pack`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Arch, Release};
use crate::{digest::Digest, version::Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Archive {
    pub format: u32,
    pub kubernetes_version: Version,
    pub arch: Arch,
    pub files: BTreeMap<Release, Blob>,
    pub images: Vec<PackedImage>,
    /// `.deb` and `.rpm` files by name.
    pub packages: BTreeMap<String, Blob>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Blob {
    pub sha256: Digest,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PackedImage {
    pub name: String,
    pub for_workers: bool,
    /// An OCI layout in a tar file.
    pub blob: Blob,
}

impl Archive {
    pub const FORMAT: u32 = 1;

    /// Each with the name of what it holds.
    pub fn blobs(&self) -> impl Iterator<Item = (String, &Blob)> {
        let files = self.files.iter().map(|(release, blob)| (release.to_string(), blob));
        let packages = self.packages.iter().map(|(name, blob)| (name.clone(), blob));
        files.chain(packages).chain(self.images.iter().map(|image| (image.name.clone(), &image.blob)))
    }
}
