//! Sends hosts the files that they ask for: those of the cluster's archives, agents and snapshots.

use std::{collections::HashMap, future::pending, io::SeekFrom, time::Duration};

use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use tokio::{
    io::{AsyncReadExt, AsyncSeekExt},
    sync::{OnceCell, Semaphore, mpsc},
};
use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding},
    supply::{Archive, Cache, CacheError},
    wire::{FilePart, path},
};

use crate::{controller::Controller, link::Link, plan::Plan, store::Store};

const PART_BYTES: usize = 2 << 20;
/// Bounds the memory, however many hosts there are.
const MAX_PARTS: usize = 32;
const PART_LIMIT: Duration = Duration::from_secs(600);

pub struct Sender<'a> {
    /// A host gets nothing of another cluster's. Each is checked once, so that a damaged copy is dropped.
    offered: HashMap<&'a Digest, (String, Cache, OnceCell<bool>)>,
    parts: Semaphore,
    store: &'a Store,
}

impl<'a> Sender<'a> {
    pub fn new(controller: &'a Controller, archives: &'a [Archive]) -> Self {
        let (files, blobs) = (controller.files(), archives.iter().flat_map(Archive::blobs));
        let offered = blobs.map(|(name, blob)| (&blob.sha256, (name, files.clone(), OnceCell::new()))).collect();
        Self { offered, parts: Semaphore::new(MAX_PARTS), store: controller.store() }
    }

    pub fn for_plan(controller: &'a Controller, plan: &'a Plan) -> Self {
        let mut sender = Self::new(controller, &plan.record.spec.sources.archives);
        let snapshot =
            plan.record.restore.iter().map(|it| (&it.snapshot.sha256, "the snapshot", controller.files().clone()));
        let agents = plan.agents.values().map(|pin| (&pin.sha256, "the agent", controller.binaries().as_cache()));
        sender.offered.extend(
            snapshot.chain(agents).map(|(digest, name, files)| (digest, (name.to_owned(), files, OnceCell::new()))),
        );
        sender
    }

    /// Returns only on a failure.
    pub async fn serve(&self, link: &Link, mut needed: mpsc::UnboundedReceiver<FilePart>) -> Finding {
        let parts = stream::poll_fn(|waker| needed.poll_recv(waker)).map(Ok);
        match parts.try_for_each_concurrent(None, |part| Box::pin(self.send(link, part))).await {
            Ok(()) => pending().await,
            Err(finding) => finding,
        }
    }

    async fn send(&self, link: &Link, FilePart { sha256, mut offset }: FilePart) -> Result<(), Finding> {
        let stray = || Finding::new(Code::AgentIncompatible, "The agent asks for a file that is in no archive.");
        let (name, files, is_whole) = self.offered.get(&sha256).ok_or_else(stray)?;
        let what = format!("The controller's copy of {name}");
        let check = async || {
            let fetched = self.store.fetch_blob(&sha256, files).await;
            fetched.map_err(|error| CacheError::Cut(error.to_string()))?;
            files.verified(&sha256).await.map(|path| path.is_some())
        };
        if !*is_whole.get_or_try_init(check).await.map_err(|error| error.about(&what))? {
            let finding = Finding::new(Code::ChecksumMismatch, format!("{what} is gone or damaged."));
            return Err(finding.fix("Run the command again, which sends it anew."));
        }
        let path = files.path(&sha256).map_err(|error| error.about(&what))?;
        let unreadable = |source| CacheError::Disk { path: path.clone(), source }.about(&what);
        loop {
            let _turn = self.parts.acquire().await;
            let mut file = tokio::fs::File::open(&path).await.map_err(unreadable)?;
            file.seek(SeekFrom::Start(offset)).await.map_err(unreadable)?;
            let mut part = BytesMut::with_capacity(PART_BYTES);
            if file.read_buf(&mut part).await.map_err(unreadable)? == 0 {
                return Ok(());
            }
            let target = format!("{}?sha256={sha256}&offset={offset}", path::FILES);
            offset += part.len() as u64;
            link.call(Method::PUT, &target, part.freeze(), PART_LIMIT).await?;
        }
    }
}
