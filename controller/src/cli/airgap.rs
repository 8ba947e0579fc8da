//! `airgap pack`. It runs on this machine, whatever `--server` says, and touches no host.

use std::{fs::File, path::Path};

use serde_json::json;
use windlass_shared::spec::{self, InputKind};

use super::{
    Context, Outcome,
    args::Pack,
    input,
    output::{self, Exit},
    references, render, server,
};
use crate::{
    airgap::{self, ArchiveFile, Extras},
    controller::files_in,
    rest::Problem,
};

const MAX_PACKAGE_BYTES: usize = 64 << 20;

pub async fn pack(context: &Context, Pack { file, to, arch, images, packages }: Pack) -> Outcome {
    let file = input::cluster_file(&file)?;
    let inputs = references::texts(&file, |kind| kind != InputKind::Manifest).await?;
    let spec = spec::parse_for_packing(&file.text, &inputs).map_err(|error| file.mistake(&error))?;
    let path = to.unwrap_or_else(|| format!("windlass-{}-{arch}.tar", spec.kubernetes_version).into());
    if path.exists() && ArchiveFile::open(path.clone()).is_err() {
        return Err(Problem::bad_request(format!("{} exists, and is not a whole archive of windlass", path.display())));
    }
    let extras = Extras { images, packages: packages.iter().map(|path| package(path)).collect::<Result<_, _>>()? };
    let state = server::state_folder()?;
    crate::store::Store::make_folder(&state)?;
    match airgap::pack(&spec, arch, &extras, &files_in(&state), &path, &output::note).await {
        Ok(index) => output::result(context.format, &json!({"file": path, "index": index, "findings": []}), || {
            let megabytes = index.blobs().map(|(_, blob)| blob.bytes).sum::<u64>() / 1_000_000;
            let (programs, images, path) = (index.files.len(), index.images.len(), path.display());
            format!(
                "Wrote {path}: {programs} programs and {images} images, {megabytes} MB.\nNext: list it under `archives:` in the cluster file."
            )
        }),
        Err(finding) => {
            let findings = [finding];
            output::result(context.format, &json!({"findings": findings}), || render::findings(&findings))?;
            Ok(Exit::Failed)
        }
    }
}

fn package(path: &Path) -> Result<(String, Vec<u8>), Problem> {
    let unusable = |cause: &str| Problem::bad_request(format!("cannot pack {}: {cause}", path.display()));
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if !name.ends_with(".deb") && !name.ends_with(".rpm") {
        return Err(unusable("it is not a .deb or .rpm file"));
    }
    let bytes = File::open(path).and_then(|file| input::read(file, MAX_PACKAGE_BYTES));
    Ok((name, bytes.map_err(|error| unusable(&error.to_string()))?))
}
