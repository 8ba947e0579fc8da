//! The command line of the controller as a service.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Subcommand};
use reqwest::Url;
use windlass_shared::{name::Name, secret::Secret};

use super::args::seconds;
use crate::{
    history::TokenRole,
    link::is_loopback,
    rest::bodies::{MAX_PAGE, MAX_TTL_SECONDS},
};

#[derive(Args)]
#[command(next_help_heading = "Where the controller is")]
pub struct Place {
    /// Use a running `windlass serve`, with the token in $WINDLASS_TOKEN
    #[arg(long, global = true, env = "WINDLASS_SERVER", value_name = "URL", value_parser = server_url)]
    pub server: Option<Url>,
    /// Trust only this certificate for --server [default: the system's]
    #[arg(long, global = true, env = "WINDLASS_SERVER_CA", value_name = "FILE")]
    pub server_ca: Option<PathBuf>,
    /// Keep the state in PostgreSQL, not in the state folder
    #[arg(long, global = true, env = "WINDLASS_DATABASE", hide_env_values = true, value_name = "URL")]
    #[arg(value_parser = |text: &str| Ok::<_, String>(Secret::new(text)))]
    pub database: Option<Secret>,
    /// The key that seals the secrets in --database [default: the key in $WINDLASS_SEAL_KEY]
    #[arg(long, global = true, env = "WINDLASS_SEAL_KEY_FILE", value_name = "FILE")]
    pub seal_key_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Serve {
    /// An address and a port; off loopback only with TLS
    #[arg(long, env = "WINDLASS_LISTEN", default_value = "127.0.0.1:7440", value_name = "ADDRESS")]
    pub listen: SocketAddr,
    /// The certificate and its chain, in PEM; read again when it changes
    #[arg(long, env = "WINDLASS_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "WINDLASS_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// How often to look at each cluster, for the overview and the metrics
    #[arg(long, env = "WINDLASS_LOOK_EVERY", default_value = "30s", value_name = "TIME")]
    #[arg(value_parser = |text: &str| seconds(text, 5..=24 * 3600))]
    pub look_every: u64,
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a new token; it is never shown again
    Create {
        /// Whose it is, for the audit log
        name: Name,
        #[arg(long, value_enum, ignore_case = true, default_value_t = TokenRole::ReadOnly)]
        role: TokenRole,
        /// How long it works
        #[arg(long, default_value = "90d", value_parser = |text: &str| seconds(text, 1..=MAX_TTL_SECONDS))]
        ttl: u64,
    },
    /// List all tokens
    List,
    /// End a token at once
    Revoke { id: Name },
}

#[derive(Subcommand)]
pub enum Operation {
    /// List the latest operations
    List {
        /// [default: all]
        cluster: Option<Name>,
        #[command(flatten)]
        page: Page,
    },
    /// Show an operation from its start to its end
    Follow { id: Name },
    /// Stop an operation; the same command later finishes its job
    Cancel { id: Name },
}

#[derive(Args)]
pub struct Audit {
    /// Only what is older than the entry with this id
    #[arg(long, value_name = "ID")]
    pub before: Option<Name>,
    #[command(flatten)]
    pub page: Page,
}

#[derive(Args)]
pub struct Page {
    /// How many of the newest [default: 50]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PAGE)))]
    pub limit: Option<u32>,
}

fn server_url(text: &str) -> Result<Url, &'static str> {
    let url =
        Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@'));
    let url = url.ok_or("write a URL with no user name, such as https://windlass.example.org:7440")?;
    if url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) {
        return Err("off loopback, use https: http would show the token and the clusters' keys to the network");
    }
    Ok(url)
}
