//! Files by their SHA-256. One that is still arriving has another name, and keeps what it has when it is cut off.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, SeekFrom},
    path::{Path, PathBuf},
    pin::pin,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::io::{AsyncSeekExt, AsyncWriteExt, BufWriter};

use crate::{
    digest::Digest,
    finding::{Code, Finding},
};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    #[error("cannot use {}: {source}", path.display())]
    Disk { path: PathBuf, source: io::Error },
    #[error("{0}")]
    Cut(String),
    #[error("its sha256 is {found}, and should be {wanted}")]
    Mismatch { wanted: Digest, found: Digest },
    #[error("it is larger than {} GiB", Cache::MAX_FILE_BYTES >> 30)]
    TooLarge,
    #[error("{0} is not a sha256")]
    NoDigest(Digest),
}

impl CacheError {
    /// `what` is the file's name or address.
    pub fn about(self, what: &str) -> Finding {
        let (code, verdict) = match &self {
            Self::Mismatch { .. } => {
                let finding = Finding::new(Code::ChecksumMismatch, format!("{what} does not match its checksum."));
                return finding.evidence([self.to_string()]);
            }
            Self::Disk { source, .. } if source.kind() == ErrorKind::StorageFull => (Code::DiskFull, "has no room"),
            Self::Disk { .. } => (Code::HostOperationFailed, "cannot be stored"),
            Self::Cut(_) => (Code::DownloadFailed, "does not arrive whole"),
            Self::TooLarge | Self::NoDigest(_) => (Code::DownloadFailed, "is refused"),
        };
        Finding::new(code, format!("{what} {verdict}: {self}.")).evidence([self.to_string()])
    }
}

fn disk(path: &Path) -> impl Fn(io::Error) -> CacheError {
    move |source| CacheError::Disk { path: path.to_owned(), source }
}

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub const MAX_FILE_BYTES: u64 = 8 << 30;

    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Where the file is once it is whole.
    pub fn path(&self, digest: &Digest) -> Result<PathBuf, CacheError> {
        // It may come from a request, and must not name another file.
        let name = Digest::from_hex(&digest.to_string()).ok_or_else(|| CacheError::NoDigest(digest.clone()))?;
        Ok(self.folder.join(name.to_string()))
    }

    fn partial(&self, digest: &Digest) -> Result<PathBuf, CacheError> {
        Ok(self.path(digest)?.with_extension("part"))
    }

    /// Counts as a use of the file, and does not read it.
    pub fn has(&self, digest: &Digest) -> Result<bool, CacheError> {
        Ok(File::open(self.path(digest)?).and_then(|file| file.set_modified(SystemTime::now())).is_ok())
    }

    /// Reads the file again, and drops it if it has been damaged.
    pub async fn verified(&self, digest: &Digest) -> Result<Option<PathBuf>, CacheError> {
        if !self.has(digest)? {
            return Ok(None);
        }
        let path = self.path(digest)?;
        match check(&path, digest).await {
            Err(CacheError::Mismatch { .. }) => Ok(None),
            checked => checked.map(|()| Some(path)),
        }
    }

    /// How much of the file has arrived.
    pub fn received(&self, digest: &Digest) -> Result<u64, CacheError> {
        Ok(self.partial(digest)?.metadata().map_or(0, |found| found.len()))
    }

    pub async fn write<E: std::error::Error>(
        &self,
        digest: &Digest,
        mut offset: u64,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<(), CacheError> {
        let path = self.partial(digest)?;
        let disk = disk(&path);
        fs::create_dir_all(&self.folder).map_err(&disk)?;
        // It may be a snapshot of etcd.
        let file = tokio::fs::File::options().create(true).truncate(false).write(true).mode(0o600).open(&path).await;
        let mut file = BufWriter::with_capacity(WRITE_BYTES, file.map_err(&disk)?);
        file.seek(SeekFrom::Start(offset)).await.map_err(&disk)?;
        let mut chunks = pin!(chunks.map(|chunk| chunk.map_err(|error| super::deepest_cause(&error))));
        let ended = loop {
            match chunks.next().await {
                None => break Ok(()),
                Some(Err(cause)) => break Err(CacheError::Cut(cause)),
                Some(Ok(chunk)) => {
                    offset = offset.saturating_add(chunk.len() as u64);
                    if offset > Self::MAX_FILE_BYTES {
                        fs::remove_file(&path).map_err(&disk)?;
                        return Err(CacheError::TooLarge);
                    }
                    file.write_all(&chunk).await.map_err(&disk)?;
                }
            }
        };
        file.flush().await.map_err(&disk)?;
        ended
    }

    pub async fn add(&self, content: Bytes) -> Result<Digest, CacheError> {
        let digest = Digest::of_bytes(&content);
        self.write(&digest, 0, stream::iter([Ok::<_, io::Error>(content)])).await?;
        self.finish(&digest).await.map(|_| digest)
    }

    /// Accepts what has arrived as the whole file, or drops it.
    pub async fn finish(&self, digest: &Digest) -> Result<PathBuf, CacheError> {
        let (partial, path) = (self.partial(digest)?, self.path(digest)?);
        match check(&partial, digest).await.and_then(|()| fs::rename(&partial, &path).map_err(disk(&path))) {
            // Another process may have finished it.
            Err(error @ CacheError::Disk { .. }) => self.verified(digest).await?.ok_or(error),
            checked => checked.map(|()| path),
        }
    }

    /// Removes the files that have not been used for a month.
    pub fn prune(&self) {
        self.remove_unused(KEPT_FOR, |_| true);
    }

    /// `may_go` is given each file's name.
    pub fn remove_unused(&self, unused_for: Duration, may_go: impl Fn(&str) -> bool) {
        let is_stale = |entry: &fs::DirEntry| {
            let used = entry.metadata().and_then(|found| found.modified());
            used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > unused_for))
                && may_go(&entry.file_name().to_string_lossy())
        };
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(is_stale) {
            // What stays is tried again next time.
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Removes a file that has another digest.
async fn check(path: &Path, wanted: &Digest) -> Result<(), CacheError> {
    let file = File::open(path).map_err(disk(path))?;
    let found = tokio::task::spawn_blocking(|| Digest::of_reader(file)).await.expect("hashing does not panic");
    let found = found.map_err(disk(path))?;
    if found == *wanted {
        return Ok(());
    }
    fs::remove_file(path).map_err(disk(path))?;
    Err(CacheError::Mismatch { wanted: wanted.clone(), found })
}
