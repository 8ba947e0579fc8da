//! Starting the controller, for one command or for good, and finding its state and the API token.

use std::{
    env,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::Url;
use serde_json::json;
use tokio::net::TcpListener;
use windlass_shared::secret::{Secret, random_hex};

use super::{
    Context, Outcome,
    client::Client,
    failed,
    output::{self, Exit},
    service_args::{Place, Serve},
};
use crate::{
    controller::Controller,
    link::is_loopback,
    rest::{self, Life, LocalToken, Problem, Settings, Tls},
    store::{self, Database},
};

const TOKEN_FILE: &str = "api-token";
const TOKEN_BYTES: usize = 32;

pub async fn in_process(place: &Place) -> Result<Client, Problem> {
    let controller = Controller::open(&state_folder()?, database(place)?.as_ref()).await?;
    let (listener, url) = listen((Ipv4Addr::LOCALHOST, 0).into(), "http").await?;
    let user = ["GITHUB_ACTOR", "SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(variable);
    let (actor, secret) = (format!("user {}", user.unwrap_or_else(|| "unknown".into()).display()), new_token());
    let local_token = Some(LocalToken { actor, secret: secret.clone() });
    tokio::spawn(rest::serve(listener, controller, Settings { local_token, tls: None, life: Life::OneCommand }));
    let mut client = Client::new(url, secret, None)?;
    client.outlives_this_command = false;
    Ok(client)
}

pub async fn serve(place: &Place, Serve { listen: address, tls_cert, tls_key, look_every }: Serve) -> Outcome {
    let tls = tls_cert.zip(tls_key).map(|(certificate, key)| Tls::load(certificate, key)).transpose()?;
    if tls.is_none() && !address.ip().is_loopback() {
        return Err(Problem::bad_request(
            "off loopback, the API needs TLS\nhint: pass --tls-cert FILE and --tls-key FILE",
        ));
    }
    let (state, database) = (state_folder()?, database(place)?);
    let controller = Controller::open(&state, database.as_ref()).await?;
    // Whoever can read a state folder has all its keys anyway. A database's keys are not in the folder.
    let path = database.is_none().then(|| state.join(TOKEN_FILE));
    let keep = |path: &PathBuf| {
        keep_token(&state, path).map_err(|error| failed(format!("cannot use {}: {error}", path.display())))
    };
    let local_token =
        path.as_ref().map(keep).transpose()?.map(|secret| LocalToken { actor: TOKEN_FILE.into(), secret });
    let (listener, url) = listen(address, if tls.is_some() { "https" } else { "http" }).await?;
    output::note(&format!("Listening on {url}, with a web page there. To log in: windlass token create NAME"));
    let life = Life::Service { look_every: Duration::from_secs(look_every) };
    rest::serve(listener, controller, Settings { local_token, tls, life }).await;
    Ok(Exit::Done)
}

pub async fn move_state(context: &Context) -> Outcome {
    let database =
        database(&context.place)?.ok_or_else(|| Problem::bad_request("name the database with --database URL"))?;
    let state = state_folder()?;
    let clusters = store::move_state(&state, &database).await?;
    output::result(context.format, &json!({"database": database.to_string(), "clusters": clusters}), || {
        format!(
            "The state is now in {database}; clusters: {clusters}.\nNext: keep the seal key safe, and check `windlass list`. \
             Then remove {}, which still has the keys unsealed.",
            state.display()
        )
    })
}

fn database(place: &Place) -> Result<Option<Database>, Problem> {
    let Some(url) = &place.database else { return Ok(None) };
    let key = match (&place.seal_key_file, variable("WINDLASS_SEAL_KEY")) {
        (Some(path), _) => {
            std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        }
        (None, Some(key)) => Ok(key.to_string_lossy().into_owned()),
        (None, None) => Err("--database needs a seal key, in WINDLASS_SEAL_KEY or --seal-key-file\n\
                             hint: `openssl rand -hex 32` makes one; if it is lost, so are the keys in the database"
            .into()),
    };
    Ok(Some(Database::new(url, &Secret::new(key.map_err(Problem::bad_request)?))?))
}

/// The local state's token is never sent to another machine.
pub fn token_for(server: &Url) -> Result<Secret, Problem> {
    if let Some(token) = variable("WINDLASS_TOKEN") {
        return Ok(Secret::new(token.to_string_lossy().trim()));
    }
    if !server.host_str().is_some_and(is_loopback) {
        return Err(Problem::bad_request(format!("set WINDLASS_TOKEN to the API token of {server}")));
    }
    let path = state_folder()?.join(TOKEN_FILE);
    read_token(&path).map_err(|error| {
        Problem::bad_request(format!("no API token: WINDLASS_TOKEN is not set, and {}: {error}", path.display()))
    })
}

async fn listen(address: SocketAddr, scheme: &str) -> Result<(TcpListener, Url), Problem> {
    let cannot = |error| failed(format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(cannot)?;
    let url = format!("{scheme}://{}", listener.local_addr().map_err(cannot)?).parse().map_err(failed)?;
    Ok((listener, url))
}

pub fn state_folder() -> Result<PathBuf, Problem> {
    let xdg = || variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = || xdg().or_else(|| Some(env::home_dir()?.join(".local/state")));
    let folder = variable("WINDLASS_STATE").map(PathBuf::from).or_else(|| Some(base()?.join("windlass")));
    folder.ok_or_else(|| Problem::bad_request("there is no home folder; set WINDLASS_STATE"))
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn new_token() -> Secret {
    Secret::new(random_hex(TOKEN_BYTES))
}

fn keep_token(state: &Path, path: &Path) -> io::Result<Secret> {
    // A temporary file is made with mode 0600.
    let mut file = tempfile::NamedTempFile::new_in(state)?;
    writeln!(file, "{}", new_token().expose())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(refused) if refused.error.kind() != io::ErrorKind::AlreadyExists => Err(refused.error),
        _ => read_token(path),
    }
}

fn read_token(path: &Path) -> io::Result<Secret> {
    match std::fs::read_to_string(path)?.trim() {
        "" => Err(io::Error::other("it is empty; remove it, and `windlass serve` makes a new one")),
        token => Ok(Secret::new(token)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_outlives_a_restart_and_is_never_empty() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join(TOKEN_FILE);
        assert_eq!(keep_token(state.path(), &path).unwrap(), keep_token(state.path(), &path).unwrap());
        std::fs::write(&path, "\n").unwrap();
        assert!(keep_token(state.path(), &path).is_err());
    }
}
