//! The user's files. The CLI reads them and sends their content.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use reqwest::Method;
use windlass_shared::spec::{self, ClusterSpec, Reference, SpecError};

use super::{args::Agents, client::Client, failed};
use crate::{
    bootstrap::{MAX_AGENT_BYTES, Pin, Pins},
    rest::Problem,
};

/// A cluster file that has passed its checks.
pub struct ClusterFile {
    /// Without what it refers to.
    pub outline: ClusterSpec,
    pub references: Vec<Reference>,
    pub text: String,
    /// Where its relative paths start.
    pub folder: PathBuf,
    label: String,
}

impl ClusterFile {
    pub fn mistake(&self, error: &SpecError) -> Problem {
        Problem::bad_file(error, &self.label, &self.text)
    }
}

pub fn cluster_file(path: &Path) -> Result<ClusterFile, Problem> {
    let (label, bytes) = if path == Path::new("-") {
        ("stdin".to_owned(), read(io::stdin(), spec::MAX_FILE_BYTES))
    } else {
        (path.display().to_string(), File::open(path).and_then(|file| read(file, spec::MAX_FILE_BYTES)))
    };
    let bytes = bytes.map_err(|error| Problem::bad_request(format!("cannot read {label}: {error}")))?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = good.split(|&byte| byte == b'\n').count();
        Problem::bad_request(format!("{label}:{line}: the file is not UTF-8\nhint: save it as UTF-8"))
    })?;
    let (outline, references) = spec::outline(&text).map_err(|error| Problem::bad_file(&error, &label, &text))?;
    Ok(ClusterFile { outline, references, text, folder: path.parent().unwrap_or(path).to_owned(), label })
}

pub struct Agent {
    pub pin: Pin,
    pub binary: Bytes,
}

impl Agent {
    pub async fn upload(&self, client: &Client) -> Result<(), Problem> {
        let request = client.request(Method::PUT, &format!("agents/{}", self.pin.sha256));
        client.bytes(request.body(self.binary.clone())).await.map(drop)
    }
}

pub fn agents(Agents { mut files }: Agents) -> Result<Vec<Agent>, Problem> {
    if files.is_empty() {
        let program = std::env::current_exe().map_err(|error| failed(format!("cannot find this program: {error}")))?;
        // A package has one for each architecture.
        let program = program.canonicalize().unwrap_or(program);
        let packaged = std::fs::read_dir(program.with_file_name("").join("../lib/windlass/agents"));
        files.extend(packaged.into_iter().flatten().flatten().map(|entry| entry.path()));
        if files.is_empty() {
            files.push(program.with_file_name("windlass-agent"));
        }
    }
    let mut pins = Pins::default();
    let mut load = |path: &Path| -> Result<Agent, Box<dyn std::error::Error>> {
        let binary = read(File::open(path)?, MAX_AGENT_BYTES)?;
        let pin = Pin::of(&binary)?;
        pins.add(pin.clone())?;
        Ok(Agent { pin, binary: binary.into() })
    };
    let hint = "hint: name a Linux build of windlass-agent with --agent FILE";
    let unusable = |path: &Path, error| Problem::bad_request(format!("cannot use {}: {error}\n{hint}", path.display()));
    files.iter().map(|path| load(path).map_err(|error| unusable(path, error))).collect()
}

pub fn read(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {} KiB", limit >> 10)));
    }
    Ok(bytes)
}
