//! Gives a bare host what it lacks. Each part starts as soon as the ones that it needs are in place.

pub mod firewall;
pub mod inventory;
mod kernel;
mod packages;
mod programs;
pub mod pushed;

use std::path::PathBuf;

use futures_util::{FutureExt, TryFutureExt, future::try_join_all};
use tokio::sync::OnceCell;
use windlass_shared::{
    finding::{Code, Finding},
    spec::{NetworkMode, Role},
    supply::{Arch, Cache, Distribution, Downloader, Piece, Release, Via},
    wire::{Install, Membership},
};

use crate::{
    host::{self, paths},
    operations::Context,
    runtime::{self, Occasion},
};

pub fn cache() -> Cache {
    Cache::new(paths::CACHE_DIR)
}

/// `with_kubeadm` runs once kubeadm is there, beside the rest.
pub async fn install(
    wanted: &Install,
    role: Role,
    membership: Option<&Membership>,
    context: &Context,
    with_kubeadm: impl Future<Output = Result<(), Finding>>,
) -> Result<(), Finding> {
    let distribution = inventory::distribution();
    let installer = Installer { wanted, distribution, context, downloader: OnceCell::new() };
    let system = async {
        kernel::load_modules(wanted.network == NetworkMode::External, context).await?;
        let lacking = packages::lacking(wanted, distribution).await;
        packages::install(distribution, &lacking, &wanted.runtime.sources, context).await?;
        if let Some(membership) = membership.filter(|_| wanted.pieces.contains(&Piece::FirewallRules)) {
            firewall::open(wanted, membership).await?;
        }
        Ok::<_, Finding>(())
    }
    .shared();
    let put = |pieces: &'static [Piece]| {
        try_join_all(pieces.iter().map(|&piece| installer.put(piece, system.clone()))).map_ok(drop)
    };
    let kubeadm = put(&[Piece::Kubeadm]).shared();
    let images = async {
        tokio::try_join!(kubeadm.clone(), put(&[Piece::Containerd, Piece::Runc]))?;
        let is_new = wanted.pieces.contains(&Piece::Containerd);
        runtime::prepare(&wanted.runtime, role, if is_new { Occasion::Installed } else { Occasion::Check }, context)
            .await
    };
    let certificates = async {
        kubeadm.clone().await?;
        with_kubeadm.await
    };
    let rest = put(&[Piece::Kubelet, Piece::Kubectl, Piece::CniPlugins]);
    let releases = wanted.ahead.iter().filter_map(|&piece| Release::of(piece, distribution));
    let ahead = try_join_all(releases.map(|release| installer.obtain(release)).collect::<Vec<_>>());
    tokio::try_join!(images, certificates, rest, ahead, system.clone())?;
    host::blocking(|| cache().prune()).await;
    Ok(())
}

/// Only puts programs in place, on a host that has all the rest.
pub async fn replace(wanted: &Install, context: &Context) -> Result<(), Finding> {
    let installer = Installer { wanted, distribution: inventory::distribution(), context, downloader: OnceCell::new() };
    for &piece in &wanted.pieces {
        installer.put(piece, async { Ok(()) }).await?;
    }
    Ok(())
}

struct Installer<'a> {
    wanted: &'a Install,
    distribution: Option<Distribution>,
    context: &'a Context,
    downloader: OnceCell<Downloader>,
}

impl Installer<'_> {
    async fn put(&self, piece: Piece, packages: impl Future<Output = Result<(), Finding>>) -> Result<(), Finding> {
        let release = Release::of(piece, self.distribution).filter(|_| self.wanted.pieces.contains(&piece));
        let Some(release) = release else { return Ok(()) };
        let file = self.obtain(release).await.map_err(|finding| finding.evidence([inventory::describe_lack(piece)]))?;
        let distribution = self.distribution;
        if kernel::has_selinux() {
            // They bring the policy that has the programs' labels.
            packages.await?;
        }
        host::blocking(move || programs::place(piece, &file, distribution).and_then(|files| kernel::relabel(&files)))
            .await?;
        self.context.progress(format!("installed {piece}"));
        programs::check_version(piece, self.wanted.version).await
    }

    async fn obtain(&self, release: Release) -> Result<PathBuf, Finding> {
        let sources = &self.wanted.runtime.sources;
        let arch = Arch::own().ok_or_else(|| Finding::new(Code::HostUnsupported, "Nothing is built for this CPU."))?;
        if let Some(archive) = sources.archive(Some(arch)) {
            let absent = || Finding::new(Code::ReleaseNotFound, format!("The archive for {arch} lacks {release}."));
            return pushed::receive(
                &release.to_string(),
                archive.files.get(&release).ok_or_else(absent)?,
                self.context,
            )
            .await;
        }
        let new = async || Downloader::new(sources.mirror.as_ref(), Via::Proxy(sources.proxy.as_ref()));
        let downloader = self.downloader.get_or_try_init(new).await?;
        self.context.progress(format!("downloading {release}"));
        Ok(downloader.release(&cache(), release, (self.wanted.version, arch)).await?.1)
    }
}
