//! `bundle`: a support archive. It is built from named parts, and all of its text is redacted.

use std::{collections::BTreeMap, io, time::Duration};

use flate2::{Compression, write::GzEncoder};
use serde::Serialize;
use windlass_shared::{name::Name, redact::redact, wire::path};

use crate::{controller::Controller, error::Error, survey::all};

const COLLECTION_LIMIT: Duration = Duration::from_secs(60);

impl Controller {
    /// A gzipped tar archive.
    pub async fn bundle(&self, name: &Name) -> Result<Vec<u8>, Error> {
        let look = self.look(name).await?;
        let collections: Vec<_> = (look.world.observed())
            .map(|(node, host)| {
                let collected = look.fleet.links[node].get::<BTreeMap<String, String>>(path::BUNDLE, COLLECTION_LIMIT);
                async move {
                    let mut files =
                        collected.await.unwrap_or_else(|lost| [("error.txt".to_owned(), lost.to_string())].into());
                    files.insert("observation.json".to_owned(), pretty(&host.observation));
                    files.into_iter().map(move |(file, text)| (format!("{node}/{}", plain_path(&file)), text))
                }
            })
            .collect();
        let (collected, findings) = tokio::join!(all(collections), look.diagnose());
        let mut files: BTreeMap<String, String> = collected.into_iter().flatten().collect();
        files.insert("status.json".to_owned(), pretty(&look.status()));
        files.insert("findings.json".to_owned(), pretty(&findings));
        let name = name.clone();
        let archive = tokio::task::spawn_blocking(move || archive(&name, &files));
        archive.await.expect("archiving does not panic").map_err(Error::Archive)
    }
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have string keys")
}

/// A host does not get to choose where its files unpack.
fn plain_path(file: &str) -> String {
    let parts: Vec<&str> = file.split(['/', '\\', '\0']).filter(|part| !part.chars().all(|c| c == '.')).collect();
    if parts.is_empty() { "unnamed".to_owned() } else { parts.join("/") }
}

fn archive(cluster: &Name, files: &BTreeMap<String, String>) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (file, text) in files {
        let text = redact(text);
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        tar.append_data(&mut header, format!("{cluster}-bundle/{file}"), text.as_bytes())?;
    }
    tar.into_inner()?.finish()
}
