//! The routes that look at clusters.

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Query, State},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use tokio_util::io::ReaderStream;
use windlass_shared::{
    name::Name,
    wire::{LogQuery, LogSource, MAX_LOG_LINES},
};

use crate::{
    history::{Caller, Deed},
    inspect::Access,
    report::{ClusterHealth, ClusterStatus, Orphans},
    rest::{
        Api, Problem,
        bodies::{Binary, Clusters, Findings, Health, Kubeconfig, LogRequest, Logs, OrphanQuery, lifetime},
    },
};

const MAX_SUBJECT_CHARS: usize = 256;
const USUAL_LOG_LINES: u32 = 200;

/// All clusters, from the controller's record alone.
#[utoipa::path(get, path = "/v1/clusters", responses((status = 200, description = "By name.", body = Clusters)))]
pub async fn list_clusters(State(api): State<Api>) -> Result<Json<Clusters>, Problem> {
    Ok(Json(Clusters { clusters: api.controller.list().await? }))
}

/// All clusters, as this controller has last seen them. It waits for no host.
#[utoipa::path(get, path = "/v1/health", responses((status = 200, description = "By name.", body = Health)))]
pub async fn health(State(api): State<Api>) -> Result<Json<Health>, Problem> {
    let clusters = api.watch.all().await?.into_iter();
    let clusters = clusters.map(|(name, seen)| ClusterHealth { name, seen: seen.map(|it| it.status.in_brief(it.at)) });
    Ok(Json(Health { clusters: clusters.collect() }))
}

/// A cluster and its nodes as they are now.
#[utoipa::path(get, path = "/v1/clusters/{name}", params(("name" = Name, Path)),
    responses((status = 200, description = "Also when it does not work.", body = ClusterStatus)))]
pub async fn status(State(api): State<Api>, Path(name): Path<Name>) -> Result<Response, Problem> {
    Ok(Json(&api.watch.look(&name).await?.status).into_response())
}

/// A kubeconfig, by default an administrator's.
#[utoipa::path(get, path = "/v1/clusters/{name}/kubeconfig", params(("name" = Name, Path), Access),
    responses((status = 200, description = "It cannot be revoked.", body = Kubeconfig)))]
pub async fn kubeconfig(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<Name>,
    Query(access): Query<Access>,
) -> Result<Json<Kubeconfig>, Problem> {
    let is_odd =
        |text: &String| !(1..=MAX_SUBJECT_CHARS).contains(&text.chars().count()) || text.contains(char::is_control);
    if access.user.iter().chain(&access.group).any(is_odd) {
        return Err(Problem::bad_request(format!(
            "a user or a group is one line of 1 to {MAX_SUBJECT_CHARS} characters"
        )));
    }
    access.ttl_seconds.map(lifetime).transpose()?;
    let kubeconfig = api.controller.kubeconfig(&name, &access).await?;
    api.controller.store().record(&caller.did(Deed::Kubeconfig, Some(&name), access.describe())).await?;
    Ok(Json(Kubeconfig { kubeconfig }))
}

/// Looks for faults, and changes nothing.
#[utoipa::path(get, path = "/v1/clusters/{name}/doctor", params(("name" = Name, Path)),
    responses((status = 200, description = "The root cause first.", body = Findings)))]
pub async fn doctor(State(api): State<Api>, Path(name): Path<Name>) -> Result<Json<Findings>, Problem> {
    Ok(Json(Findings { findings: api.controller.doctor(&name).await? }))
}

/// A support archive.
#[utoipa::path(get, path = "/v1/clusters/{name}/bundle", params(("name" = Name, Path)),
    responses((status = 200, description = "A tar file.", body = Binary, content_type = "application/gzip")))]
pub async fn bundle(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<Name>,
) -> Result<impl IntoResponse, Problem> {
    let archive = api.controller.bundle(&name).await?;
    api.controller.store().record(&caller.did(Deed::Bundle, Some(&name), "")).await?;
    Ok(([(CONTENT_TYPE, "application/gzip")], archive))
}

/// A snapshot of etcd with all of the cluster's keys.
#[utoipa::path(get, path = "/v1/clusters/{name}/backup", params(("name" = Name, Path)),
    responses((status = 200, description = "It is not encrypted.", body = Binary, content_type = "application/x-tar")))]
pub async fn backup(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<Name>,
) -> Result<impl IntoResponse, Problem> {
    let archive = tokio::fs::File::from_std(api.controller.backup(&name).await?);
    api.controller.store().record(&caller.did(Deed::Backup, Some(&name), "")).await?;
    Ok(([(CONTENT_TYPE, "application/x-tar")], Body::from_stream(ReaderStream::with_capacity(archive, 256 << 10))))
}

/// The end of a log of a node.
#[utoipa::path(get, path = "/v1/clusters/{name}/nodes/{node}/logs",
    params(("name" = Name, Path), ("node" = Name, Path), LogRequest),
    responses((status = 200, description = "The oldest line first.", body = Logs)))]
pub async fn logs(
    State(api): State<Api>,
    Path((name, node)): Path<(Name, Name)>,
    Query(LogRequest { source, lines }): Query<LogRequest>,
) -> Result<Json<Logs>, Problem> {
    let query = LogQuery { source: source.unwrap_or(LogSource::Kubelet), lines: lines.unwrap_or(USUAL_LOG_LINES) };
    if !(1..=MAX_LOG_LINES).contains(&query.lines) {
        return Err(Problem::bad_request(format!("lines must be from 1 to {MAX_LOG_LINES}")));
    }
    Ok(Json(Logs { lines: api.controller.logs(&name, &node, query).await? }))
}

/// The cloud resources of clusters that this state does not know.
#[utoipa::path(get, path = "/v1/orphans", params(OrphanQuery),
    responses((status = 200, description = "Also when a cloud fails.", body = Orphans)))]
pub async fn list_orphans(State(api): State<Api>, Query(query): Query<OrphanQuery>) -> Result<Json<Orphans>, Problem> {
    Ok(Json(api.controller.orphans(query.provider.as_slice()).await?))
}
