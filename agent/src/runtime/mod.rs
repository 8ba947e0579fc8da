//! Makes containerd ready for the kubelet: running, configured to match, and holding the node's images.

mod cgroups;
mod config;
pub mod images;
mod registries;
mod sources;

use std::{path::Path, time::Duration};

use windlass_shared::{
    finding::{Code, Finding, Severity},
    spec::Role,
    supply::{Sources, images::sandbox},
    wire::RuntimeNeeds,
};

use self::config::{Repair, Wanted};
pub use self::{
    config::{CNI_BIN_DIR, CNI_CONF_DIR, CNI_PLUGINS, CONFIG},
    sources::{in_force as sources_in_force, proxy_variables},
};
use crate::{
    cri::{CriError, Runtime},
    diagnosis::runtime_failure,
    host::{
        self, file, paths,
        systemd::{self, CONTAINERD, systemctl},
    },
    operations::Context,
};

const ORIGINAL: &str = "/etc/containerd/config.toml.before-windlass";
/// containerd tells systemd that it is ready a moment before its CRI plugin is.
const START_LIMIT: Duration = Duration::from_secs(15);
const START_POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// containerd has just been installed.
    Installed,
    /// Other nodes may be at it too, so a joined node keeps a sandbox image that works.
    Check,
    /// The node's turn in an upgrade.
    Turn,
}

pub async fn prepare(needs: &RuntimeNeeds, role: Role, occasion: Occasion, context: &Context) -> Result<(), Finding> {
    let is_new = occasion == Occasion::Installed;
    let changes_sources = sources::in_force() != needs.sources.digest();
    if changes_sources {
        sources::record(None)?;
    }
    let started = async { if is_new { Ok(None) } else { start(context).await } };
    let (images, started) = tokio::join!(images::needed(needs, role), started);
    let (images, mut in_force) = (images?, started?);
    let keeps_sandbox = occasion == Occasion::Check && runs_pods_with(in_force.as_ref()).await?;
    let sandbox_image = sandbox(&images).filter(|_| !keeps_sandbox);
    let wanted = Wanted { systemd_cgroup: needs.cgroup_driver == "systemd", sandbox_image };
    if is_new {
        in_force = configure(&needs.sources, Some(&wanted)).await?;
        systemctl(&["enable", "--no-reload", CONTAINERD]).await?;
    } else if changes_sources {
        context.progress("giving containerd its registries and proxy");
        in_force = configure(&needs.sources, None).await?;
    }
    let in_force = repair(in_force, &wanted, context).await?;
    // containerd 1.7 lets an imported file replace the whole section. Version 2 merges, and does not report it.
    if !needs.sources.registries.is_empty() && in_force["registry"]["configPath"] == "" {
        return Err(ignored("set the registries' `config_path` and logins"));
    }
    let runtime = Runtime::connect().await?;
    images::import_packed(&runtime, &needs.sources, role, context).await?;
    images::pull_missing(&runtime, &images, &in_force, &needs.sources, context).await?;
    Ok(sources::record(Some(&needs.sources))?)
}

/// Whether the node has joined, and has the sandbox image that containerd is set to.
async fn runs_pods_with(in_force: Option<&serde_json::Value>) -> Result<bool, Finding> {
    let Some(in_force) = in_force.filter(|_| Path::new(paths::KUBELET_KUBECONFIG).exists()) else { return Ok(false) };
    match config::sandbox_image(&config::parse(file::read(CONFIG)?.as_deref())?, in_force).map(str::to_owned) {
        Some(image) => Ok(Runtime::connect().await?.has_image(&image).await?),
        None => Ok(true),
    }
}

/// Takes the cluster's logins and proxy off the host. containerd need not work.
pub async fn forget_sources() -> Result<(), Finding> {
    if sources::in_force().is_some() {
        let (old, new) = draft(&Sources::default(), None)?;
        if old.is_some_and(|old| old != new) {
            file::write(CONFIG, new, config::mode())?;
        }
        sources::set_own_logins(std::iter::empty())?;
    }
    if sources::is_restart_due() {
        systemctl(&["daemon-reload"]).await?;
        if let Err(error) = systemctl(&["try-restart", CONTAINERD]).await {
            tracing::warn!("{error}");
        }
        sources::restarted()?;
    }
    Ok(sources::record(Some(&Sources::default()))?)
}

/// With `first`, containerd has not run yet. It restarts only if a file that it reads at its start has changed.
async fn configure(wanted: &Sources, first: Option<&Wanted<'_>>) -> Result<Option<serde_json::Value>, Finding> {
    let (old, new) = draft(wanted, first)?;
    if !sources::is_restart_due() {
        return settings_in_force().await;
    }
    systemctl(&["daemon-reload"]).await?;
    let in_force = restart_with(&new, old.as_deref()).await?;
    sources::set_own_logins(registries::logins(&wanted.registries).into_keys())?;
    sources::restarted()?;
    Ok(in_force)
}

/// Writes all but containerd's own file, of which it gives the old text and the new.
fn draft(wanted: &Sources, first: Option<&Wanted<'_>>) -> Result<(Option<String>, String), Finding> {
    let (old, ours) = (file::read(CONFIG)?, sources::own_logins()?);
    let mut document = config::parse(old.as_deref())?;
    let before = document.to_string();
    let repairs = first.map(|first| config::first_repairs(&document, first)).unwrap_or_default();
    config::apply(&mut document, &repairs)?;
    registries::edit(&mut document, &wanted.registries, &ours)?;
    sources::write_files(&document, wanted)?;
    let new = document.to_string();
    if new != before || first.is_some() {
        sources::expect_restart()?;
        sources::set_own_logins(
            ours.iter().map(String::as_str).chain(registries::logins(&wanted.registries).into_keys()),
        )?;
    }
    Ok((old, new))
}

fn ignored(what: impl std::fmt::Display) -> Finding {
    Finding::new(Code::RuntimeBroken, format!("containerd ignores {CONFIG}, where windlass {what}."))
        .fix("Make that change in the file that overrides it: see `imports`, and the unit's `--config`.")
}

async fn repair(
    mut in_force: Option<serde_json::Value>,
    wanted: &Wanted<'_>,
    context: &Context,
) -> Result<serde_json::Value, Finding> {
    let mut made: Vec<Repair> = Vec::new();
    // Only a CRI plugin that runs shows its other settings, so enabling it can bring a second round.
    loop {
        let text = file::read(CONFIG)?;
        let mut document = config::parse(text.as_deref())?;
        let repairs = config::repairs(&document, in_force.as_ref(), wanted);
        if repairs.is_empty() && in_force.is_none() && made.is_empty() {
            // The file may have been mended with no restart, by hand or by a run that was cut off.
            systemctl(&["restart", CONTAINERD]).await?;
            in_force = settings_in_force().await?;
            made.push(Repair::EnableCri);
            continue;
        }
        if repairs.is_empty() {
            break;
        }
        if let Some(repair) = repairs.iter().find(|repair| made.contains(repair)) {
            return Err(ignored(repair));
        }
        context.progress("restarting containerd with a repaired configuration");
        config::apply(&mut document, &repairs)?;
        in_force = restart_with(&document.to_string(), text.as_deref()).await?;
        for repair in &repairs {
            context.note(repaired(format!("Windlass {repair} in {CONFIG}, and restarted containerd.")));
        }
        made.extend(repairs);
    }
    match in_force {
        Some(in_force) => Ok(in_force),
        None => Err(runtime_failure(CriError::NotServed).await),
    }
}

fn repaired(summary: impl Into<String>) -> Finding {
    Finding::new(Code::RuntimeRepaired, summary).severity(Severity::Info)
}

async fn start(context: &Context) -> Result<Option<serde_json::Value>, Finding> {
    if Runtime::connect().await.is_err() && !systemd::unit(CONTAINERD).await?.is_active() {
        context.progress("starting containerd");
        // A unit that keeps failing is past its start limit or between two tries, and a plain start minds both.
        let _ = systemctl(&["reset-failed", CONTAINERD]).await;
        let enabled = systemctl(&["enable", CONTAINERD]).await;
        if let Err(error) = enabled.and(systemctl(&["restart", CONTAINERD]).await) {
            return Err(runtime_failure(CriError::Connection(error.to_string())).await);
        }
        context.note(repaired("containerd was stopped, so windlass started and enabled it."));
    }
    settings_in_force().await
}

/// Absent when containerd runs without its CRI plugin.
async fn settings_in_force() -> Result<Option<serde_json::Value>, Finding> {
    let deadline = tokio::time::Instant::now() + START_LIMIT;
    loop {
        match async { Runtime::connect().await?.config().await }.await {
            Ok(settings) => return Ok(Some(settings)),
            Err(CriError::NotServed) => return Ok(None),
            Err(error) if tokio::time::Instant::now() >= deadline => return Err(runtime_failure(error).await),
            Err(_) => tokio::time::sleep(START_POLL).await,
        }
    }
}

/// Puts the old file back if containerd, or its CRI plugin, does not start with the new one.
async fn restart_with(new: &str, old: Option<&str>) -> Result<Option<serde_json::Value>, Finding> {
    let is_changed = old.unwrap_or_default() != new;
    let mode = if sources::own_logins()?.is_empty() { config::mode() } else { 0o600 };
    if is_changed {
        // Only ever the first, which has none of the cluster's logins.
        if file::read(ORIGINAL)?.is_none() {
            file::write(ORIGINAL, old.unwrap_or_default(), mode)?;
        }
        file::write(CONFIG, new, mode)?;
    }
    host::blocking(cgroups::return_strays).await;
    let error = match systemctl(&["restart", CONTAINERD]).await {
        Err(error) => CriError::Connection(error.to_string()),
        Ok(_) => match settings_in_force().await? {
            None if !config::disables_cri(&config::parse(Some(new))?) => CriError::NotServed,
            in_force => return Ok(in_force),
        },
    };
    let failure = runtime_failure(error).await;
    if !is_changed {
        return Err(failure);
    }
    match old {
        Some(old) => file::write(CONFIG, old, mode)?,
        None => file::remove(CONFIG)?,
    };
    Err(match systemctl(&["restart", CONTAINERD]).await {
        Ok(_) => failure.evidence([format!("windlass had changed {CONFIG}, and has put it back")]),
        Err(_) => failure,
    })
}
