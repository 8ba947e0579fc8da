//! The real receiver against the real push client, on loopback. A copy of `echo` stands in for the agent.

use std::{net::SocketAddr, os::fd::OwnedFd, process::Stdio, sync::Mutex, time::Duration};

use bytes::Bytes;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};
use windlass_shared::{digest::Digest, finding::Code, spec::Address};

use super::{
    user_data::{RECEIVER, receiver_settings},
    *,
};
use crate::link::Route;

fn agent() -> Bytes {
    std::fs::read("/bin/echo").unwrap().into()
}

async fn binaries_in(state: &std::path::Path) -> Binaries {
    Binaries::new(state, crate::store::Store::open(state, None).await.unwrap())
}

struct Host {
    folder: TempDir,
    address: SocketAddr,
    process: Child,
    binaries: Binaries,
}

impl Host {
    async fn boot(url: Option<String>) -> Self {
        let folder = TempDir::new().unwrap();
        let binaries = binaries_in(folder.path()).await;
        let mut pins = Pins::default();
        pins.add(binaries.add(agent()).await.unwrap()).unwrap();
        let (target, url) = (folder.path().join("bin/echo"), url.map(|url| url.parse().unwrap()));
        let settings = folder.path().join("receive.json");
        std::fs::write(&settings, receiver_settings(&pins, url.as_ref(), target.to_str().unwrap())).unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let process = Command::new("sh")
            .args(["-c", r#"exec python3 -I -c "$0" "$1" 3<&0"#, RECEIVER])
            .arg(settings)
            .env_remove("NOTIFY_SOCKET")
            .env("no_proxy", "*")
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { folder, address, process, binaries }
    }

    fn route(&self) -> Route {
        Route::Direct(Address { host: self.address.ip().to_string(), port: self.address.port() })
    }

    async fn receiver(&self) -> Receiver {
        match greet(self.route().open().await.unwrap().0).await.unwrap() {
            Greeting::Receiver(receiver) => receiver,
            Greeting::Agent => panic!("no receiver answers"),
        }
    }

    async fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        stream
    }

    async fn assert_became_the_agent(self) {
        let output = tokio::time::timeout(Duration::from_secs(30), self.process.wait_with_output()).await;
        assert!(output.unwrap().unwrap().stdout.ends_with(b"serve\n"));
        assert_eq!(std::fs::read(self.folder.path().join("bin/echo")).unwrap(), agent());
    }
}

async fn file_server(body: Bytes) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/{{arch}}", listener.local_addr().unwrap());
    let path = format!("/{}", Pin::of(&agent()).unwrap().arch);
    let files = axum::Router::new().route(&path, axum::routing::get(move || std::future::ready(body.clone())));
    tokio::spawn(axum::serve(listener, files).into_future());
    url
}

#[tokio::test]
async fn wrong_and_stalled_uploads_install_nothing_and_do_not_block_the_right_one() {
    let host = Host::boot(None).await;
    let start = format!("windlass\n{}\n", agent().len()).into_bytes();
    let wrong_bytes = [start.clone(), vec![0; agent().len()]].concat();
    for (upload, cause) in [
        (wrong_bytes.as_slice(), "refused: its sha256"),
        (b"windlass\n999999999999\n", "refused: the pinned agent has"),
        (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", "not installed yet"),
    ] {
        let mut answer = String::new();
        host.send(upload).await.read_to_string(&mut answer).await.unwrap();
        assert!(answer.contains(cause), "{answer}");
    }
    let _stalled = futures_util::future::join_all((0..20).map(|_| host.send(&start))).await;
    assert!(!host.folder.path().join("bin").exists());

    host.receiver().await.install(&host.route(), &host.binaries, &drop).await.unwrap();

    host.assert_became_the_agent().await;
}

#[tokio::test]
async fn a_host_downloads_its_agent() {
    Host::boot(Some(file_server(agent()).await)).await.assert_became_the_agent().await;
}

#[tokio::test]
async fn a_wrong_download_is_reported_and_the_agent_pushed() {
    let host = Host::boot(Some(file_server(vec![0; agent().len()].into()).await)).await;
    let said = Mutex::new(String::new());

    host.receiver().await.install(&host.route(), &host.binaries, &|line| *said.lock().unwrap() = line).await.unwrap();

    assert!(said.lock().unwrap().contains("download failed: its sha256"));
    host.assert_became_the_agent().await;
}

#[tokio::test]
async fn a_controller_pushes_only_agents_that_it_keeps() {
    let host = Host::boot(None).await;
    let other_state = binaries_in(&host.folder.path().join("other")).await;
    assert_eq!(
        host.receiver().await.install(&host.route(), &other_state, &drop).await.unwrap_err().code,
        Code::AgentInstallFailed
    );

    let outside: Digest = serde_json::from_str(r#""../receive.json""#).unwrap();
    std::assert_matches!(host.binaries.get(&outside).await, Err(BinariesError::Unknown(_)));
}

#[tokio::test]
async fn an_alert_or_a_close_is_an_agent_and_other_text_is_an_error() {
    for (answer, is_agent) in [(b"\x15\x03\x03\x00\x02\x02\x32".as_slice(), true), (b"", true), (b"SSH-2.0\r\n", false)]
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        server.write_all(answer).await.unwrap();
        server.shutdown().await.unwrap();
        assert_eq!(
            greet(Box::new(client)).await.ok().map(|greeting| matches!(greeting, Greeting::Agent)),
            is_agent.then_some(true)
        );
    }
}
