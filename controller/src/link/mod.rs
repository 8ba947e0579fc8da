//! The controller's line to one agent. Every call is idempotent, so a lost connection is simply made again.

mod connection;
mod door;
mod enrol;
mod route;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use rustls::ClientConfig;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use windlass_shared::{
    finding::Finding,
    name::Name,
    pki::PublicKey,
    wire::{Event, Outcome, path},
};

use self::connection::{Connection, LinkError, PATIENCE};
pub use self::{
    door::Door,
    enrol::Reached,
    route::{Route, Stream},
};

/// Above the Node list of the largest cluster.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_EVENT_BYTES: usize = 1 << 20;
/// How long an agent that was there may take to come back.
const RESTART_LIMIT: Duration = Duration::from_secs(5);
/// An agent that dies of a request must not be sent it for ever.
const MAX_ATTEMPTS: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// For calls that only read the host.
pub const QUICK: Duration = PATIENCE;

pub struct Link {
    pub node: Name,
    /// The resolved address that was dialled; absent over a relay.
    pub remote: Option<SocketAddr>,
    /// The pinned key. Nothing is sent to a host that shows another.
    pub key: PublicKey,
    route: Route,
    tls: Arc<ClientConfig>,
    connection: Mutex<Connection>,
}

/// Of a host as a URL spells it.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("wire types have string keys").into()
}

impl Link {
    pub async fn get<T: DeserializeOwned>(&self, path: &str, limit: Duration) -> Result<T, Finding> {
        self.parse(self.call(Method::GET, path, Bytes::new(), limit).await?.body())
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Bytes, limit: Duration) -> Result<T, Finding> {
        self.parse(self.call(Method::POST, path, body, limit).await?.body())
    }

    pub fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Finding> {
        parse(body).map_err(|error| self.finding(error))
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        limit: Duration,
    ) -> Result<Response<Bytes>, Finding> {
        let answer = self.with_retries(|mut connection| {
            let (method, body) = (method.clone(), body.clone());
            async move { whole(connection.send(method, path, body).await?).await }
        });
        timeout(limit, answer).await.unwrap_or_else(|_| Err(LinkError::silent())).map_err(|error| self.finding(error))
    }

    /// For an answer of any length. Pings notice a host that has died.
    pub async fn download(&self, path: &str, target: &mut tokio::fs::File) -> Result<(), Finding> {
        let fetch = async {
            let answer = self.connection().await?.send(Method::GET, path, Bytes::new()).await?;
            if !answer.status().is_success() {
                return whole(answer).await.map(drop);
            }
            let mut bytes = StreamReader::new(answer.into_body().into_data_stream().map_err(io::Error::other));
            tokio::io::copy(&mut bytes, target).await.map(drop).map_err(|error| LinkError::Lost(error.to_string()))
        };
        fetch.await.map_err(|error| self.finding(error))
    }

    /// Runs an operation to its end. The agent bounds its time, and pings notice a host that has died.
    pub async fn operate(&self, request: Bytes, on_event: &(impl Fn(Event) + Sync)) -> Result<Outcome, Finding> {
        let outcome = self.with_retries(|mut connection| {
            let request = request.clone();
            async move { follow(connection.send(Method::POST, path::OPERATIONS, request).await?, on_event).await }
        });
        outcome.await.map_err(|error| self.finding(error))
    }

    async fn with_retries<T, F>(&self, attempt: impl Fn(Connection) -> F) -> Result<T, LinkError>
    where
        F: Future<Output = Result<T, LinkError>>,
    {
        for _ in 1..MAX_ATTEMPTS {
            match attempt(self.connection().await?).await {
                Err(LinkError::Lost(_)) => sleep(RETRY_PAUSE).await,
                result => return result,
            }
        }
        attempt(self.connection().await?).await
    }

    async fn connection(&self) -> Result<Connection, LinkError> {
        let mut connection = self.connection.lock().await;
        let deadline = Instant::now() + RESTART_LIMIT;
        while connection.is_closed() {
            match connect_to(&self.key, &self.route, &self.tls).await {
                Ok(new) => *connection = new,
                Err(LinkError::Lost(_)) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
        Ok(connection.clone())
    }

    fn finding(&self, error: LinkError) -> Finding {
        self.route.finding(error, &self.node)
    }
}

async fn connect(route: &Route, tls: &Arc<ClientConfig>) -> Result<Connection, LinkError> {
    let (stream, remote) = route.open().await?;
    Connection::open(stream, remote, tls).await
}

async fn connect_to(key: &PublicKey, route: &Route, tls: &Arc<ClientConfig>) -> Result<Connection, LinkError> {
    match connect(route, tls).await {
        Ok(connection) if connection.key != *key => Err(LinkError::OtherKey),
        other => other,
    }
    .map_err(|error| route.interpret(error))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, LinkError> {
    serde_json::from_slice(body).map_err(|error| LinkError::Garbled(error.to_string()))
}

/// Reads an answer to its end; an error status carries a finding.
async fn whole(response: Response<Incoming>) -> Result<Response<Bytes>, LinkError> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
    let body = body.map_err(|error| LinkError::Lost(error.to_string()))?.to_bytes();
    if head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let unexplained = |_| LinkError::Garbled(format!("{}: {}", head.status, String::from_utf8_lossy(&body)));
    Err(LinkError::Refused(parse(&body).map_err(unexplained)?))
}

async fn follow(response: Response<Incoming>, on_event: &impl Fn(Event)) -> Result<Outcome, LinkError> {
    if !response.status().is_success() {
        return whole(response).await.map(|_| Outcome::Nothing);
    }
    let bytes = StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
    let mut lines = FramedRead::with_capacity(bytes, LinesCodec::new_with_max_length(MAX_EVENT_BYTES), 256);
    while let Some(line) = lines.next().await {
        match parse(line.map_err(|error| LinkError::Lost(error.to_string()))?.as_bytes())? {
            Event::Done(outcome) => return Ok(outcome),
            Event::Failed(finding) => return Err(LinkError::Refused(Box::new(finding))),
            event => on_event(event),
        }
    }
    Err(LinkError::Lost("the connection ended before the operation".to_owned()))
}
