//! Reads the server and client certificate of a kubeconfig's current context.

use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;

use super::{Error, Tls, endpoint::read};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: String,
    contexts: Vec<Named<Context>>,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(alias = "context", alias = "cluster", alias = "user")]
    entry: T,
}

#[derive(Deserialize)]
struct Context {
    cluster: String,
    user: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
}

/// The server's URL, and how to speak to it.
pub fn load(path: &Path) -> Result<(String, Tls), Error> {
    // The parser's message quotes the file, which holds a key.
    let config: Kubeconfig =
        serde_saphyr::from_slice(&read(path)?).map_err(|_| Error::credentials(path, "not a complete kubeconfig"))?;
    let context = pick(path, config.contexts, &config.current_context)?;
    let cluster = pick(path, config.clusters, &context.cluster)?;
    let user = pick(path, config.users, &context.user)?;

    let pem = |field: &str, data: Option<String>, file: Option<PathBuf>| match (data, file) {
        (Some(data), _) => {
            STANDARD.decode(data).map_err(|_| Error::credentials(path, format!("{field}-data is not base64")))
        }
        (None, Some(file)) => read(&path.parent().unwrap_or(path).join(file)),
        (None, None) => Err(Error::credentials(path, format!("{field} is missing"))),
    };
    let ca = pem("certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority)?;
    let chain = pem("client-certificate", user.client_certificate_data, user.client_certificate)?;
    let key = pem("client-key", user.client_key_data, user.client_key)?;
    let tls = Tls::new(&ca, Some((&chain, &key))).map_err(|error| Error::credentials(path, error))?;
    Ok((cluster.server, tls))
}

fn pick<T>(path: &Path, entries: Vec<Named<T>>, name: &str) -> Result<T, Error> {
    let found = entries.into_iter().find(|each| each.name == name);
    found.map(|each| each.entry).ok_or_else(|| Error::credentials(path, format!("no entry is named {name:?}")))
}
