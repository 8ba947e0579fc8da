//! Short-lived echo listeners, which stand in for components that do not run yet.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Mutex,
    task::JoinHandle,
    time::timeout,
};

use super::GREETING;

const LIFETIME: Duration = Duration::from_secs(15);
const MAX_CONNECTIONS: usize = 128;
const MAX_ECHO_BYTES: u64 = 256 << 10;

/// One task owns every socket, so that its end closes them all.
static LISTENING: Mutex<Option<JoinHandle<()>>> = Mutex::const_new(None);

/// Listens on those of `addresses` that are free, in place of any earlier listeners.
pub async fn listen(addresses: impl IntoIterator<Item = SocketAddr>) {
    let mut listening = LISTENING.lock().await;
    close(&mut listening).await;
    let listeners = join_all(addresses.into_iter().map(TcpListener::bind)).await;
    let serving = join_all(listeners.into_iter().flatten().map(serve));
    *listening = Some(tokio::spawn(async { drop(timeout(LIFETIME, serving).await) }));
}

/// The ports are free when this returns.
pub async fn release() {
    close(&mut *LISTENING.lock().await).await;
}

async fn close(listening: &mut Option<JoinHandle<()>>) {
    if let Some(task) = listening.take() {
        task.abort();
        let _ = task.await;
    }
}

async fn serve(listener: TcpListener) {
    stream::poll_fn(|context| listener.poll_accept(context).map(Result::ok))
        .for_each_concurrent(MAX_CONNECTIONS, |(stream, _)| async { drop(echo(stream).await) })
        .await;
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut greeting = [0; GREETING.len()];
    stream.read_exact(&mut greeting).await?;
    if greeting == GREETING {
        stream.set_nodelay(true)?;
        stream.write_all(GREETING).await?;
        let (reader, mut writer) = stream.split();
        tokio::io::copy(&mut reader.take(MAX_ECHO_BYTES), &mut writer).await?;
    }
    Ok(())
}
