//! The REST client.

use std::{error::Error, io, path::Path, time::Duration};

use bytes::Bytes;
use futures_util::TryStreamExt;
use reqwest::{Certificate, Method, RequestBuilder, Response, Url, redirect};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::AsyncBufReadExt,
    time::{Instant, timeout},
};
use tokio_util::io::StreamReader;
use windlass_shared::{name::Name, secret::Secret, supply::deepest_cause};

use super::failed;
use crate::{
    report::{Progress, Report},
    rest::{HEARTBEAT, Problem, REQUEST_LIMIT, bodies::Event},
};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const SILENCE_LIMIT: Duration = HEARTBEAT.saturating_mul(4);
/// Below the time after which the server closes an unused connection.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// With no line, while a controller restarts or a load balancer finds another.
const RESUME_LIMIT: Duration = Duration::from_secs(60);
const RESUME_PAUSE: Duration = Duration::from_millis(500);

pub struct Client {
    http: reqwest::Client,
    server: Url,
    token: Secret,
    pub outlives_this_command: bool,
}

impl Client {
    pub fn new(server: Url, token: Secret, ca: Option<&Path>) -> Result<Self, Problem> {
        let builder = reqwest::Client::builder().redirect(redirect::Policy::none()).pool_idle_timeout(IDLE_LIMIT);
        let builder = match (server.scheme(), ca) {
            // It is on loopback. Loading the system's roots would cost more than all the rest of a start.
            ("http", _) => builder.no_proxy().tls_certs_only([]),
            (_, Some(path)) => builder.tls_certs_only(certificates(path)?),
            (_, None) => builder,
        };
        let http = builder.connect_timeout(CONNECT_LIMIT).build().map_err(failed)?;
        Ok(Self { http, server, token, outlives_this_command: true })
    }

    /// `path` is what follows `/v1/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/v1/{path}", self.server.as_str().trim_end_matches('/'));
        self.http.request(method, url).bearer_auth(self.token.expose())
    }

    pub async fn bytes(&self, request: RequestBuilder) -> Result<Bytes, Problem> {
        // Longer than the server's own limit, so that its answer arrives first.
        let response =
            request.timeout(REQUEST_LIMIT + CONNECT_LIMIT).send().await.map_err(|error| self.lost(&error))?;
        self.accept(response).await?.bytes().await.map_err(|error| self.lost(&error))
    }

    /// For an answer of any length.
    pub async fn stream(&self, request: RequestBuilder) -> Result<Response, Problem> {
        self.accept(request.send().await.map_err(|error| self.lost(&error))?).await
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        self.parse(&self.bytes(request).await?)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Problem> {
        self.json(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Problem> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    /// Follows an operation to its end, also across broken connections.
    pub async fn follow(&self, id: &Name, mut show: impl FnMut(Progress)) -> Result<Report, Problem> {
        let path = format!("operations/{id}/events");
        let (mut seen, mut heard) = (0_usize, Instant::now());
        loop {
            let attempt = async {
                let request = self.request(Method::GET, &path).query(&[("from", seen)]);
                let response = timeout(SILENCE_LIMIT, request.send()).await?.map_err(io::Error::other)?;
                // A load balancer's answer while it has no controller, or a controller's while it has no database.
                if response.status().is_server_error() || response.status() == reqwest::StatusCode::TOO_MANY_REQUESTS {
                    return Err(io::Error::other(format!("it answers {}", response.status())));
                }
                let mut body = match self.accept(response).await {
                    Ok(response) => StreamReader::new(response.bytes_stream().map_err(io::Error::other)),
                    Err(problem) => return Ok(Err(problem)),
                };
                loop {
                    let mut line = String::new();
                    timeout(SILENCE_LIMIT, body.read_line(&mut line)).await??;
                    match line.strip_suffix('\n') {
                        None => return Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                        Some("") => {}
                        Some(event) => match self.parse(event.as_bytes()) {
                            Ok(Event::Progress(progress)) => {
                                seen += 1;
                                show(progress);
                            }
                            Ok(Event::Report(report)) => return Ok(Ok(report)),
                            Ok(Event::Error(problem)) | Err(problem) => return Ok(Err(problem)),
                        },
                    }
                    heard = Instant::now();
                }
            };
            match attempt.await {
                Ok(outcome) => return outcome,
                Err(error) if heard.elapsed() > RESUME_LIMIT => {
                    let hint = format!("hint: it may go on; see `windlass operation follow {id}`");
                    return Err(failed(format!("{}\n{hint}", self.lost(&error).detail)));
                }
                Err(_) => tokio::time::sleep(RESUME_PAUSE).await,
            }
        }
    }

    async fn accept(&self, response: Response) -> Result<Response, Problem> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match timeout(SILENCE_LIMIT, response.json()).await {
            Ok(Ok(problem)) => problem,
            _ => failed(format!("{} answered {status}; is it a windlass controller?", self.server)),
        })
    }

    fn parse<T: DeserializeOwned>(&self, answer: &[u8]) -> Result<T, Problem> {
        serde_json::from_slice(answer).map_err(|error| {
            failed(format!("cannot read the answer of {}: {error}; is it the same version of windlass?", self.server))
        })
    }

    fn lost(&self, error: &dyn Error) -> Problem {
        failed(format!("cannot reach the controller at {}: {}", self.server, deepest_cause(error)))
    }
}

fn certificates(path: &Path) -> Result<Vec<Certificate>, Problem> {
    let unusable = |cause: String| Problem::bad_request(format!("cannot use {}: {cause}", path.display()));
    let text = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let found = Certificate::from_pem_bundle(&text).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable("it has no certificate in PEM".into()))
}

#[cfg(test)]
mod tests {
    use axum::{Router, extract::RawQuery, routing::get};

    use super::*;

    #[tokio::test]
    async fn a_stream_that_breaks_in_mid_line_is_resumed_with_no_event_twice() {
        windlass_shared::pki::install_provider();
        let events = |RawQuery(query): RawQuery| async move {
            match query.as_deref() {
                Some("from=0") => "{\"progress\":{\"atMs\":1,\"action\":\"enrol\",\"state\":\"done\"}}\n\n{\"rep",
                Some("from=1") => "{\"report\":{\"steps\":[],\"findings\":[]}}\n",
                _ => "unexpected\n",
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().route("/v1/operations/a/events", get(events))).into_future());
        let mut shown = 0;

        Client::new(url, Secret::new("t"), None).unwrap().follow(&"a".parse().unwrap(), |_| shown += 1).await.unwrap();

        assert_eq!(shown, 1);
    }
}
