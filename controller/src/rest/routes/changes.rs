//! The routes that start an operation.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use windlass_shared::name::Name;

use crate::{
    history::{Caller, Operation},
    rest::{
        Api, Problem,
        bodies::{AdoptRequest, ApplyRequest, OrphanRemoval, PlainRequest, RebootRequest},
        json::Exact,
        running::Task,
    },
};

type Started = Result<(StatusCode, Json<Operation>), Problem>;

async fn start(State(api): State<Api>, Extension(caller): Extension<Caller>, task: Task) -> Started {
    Ok((StatusCode::ACCEPTED, Json(api.runner.start(&caller, task).await?)))
}

/// Creates a cluster, changes it to match its file, or restores it.
#[utoipa::path(post, path = "/v1/clusters/{name}/apply", params(("name" = Name, Path)), request_body = ApplyRequest,
    responses((status = 202, description = "It has begun.", body = Operation)))]
pub async fn apply(
    api: State<Api>,
    caller: Extension<Caller>,
    Path(name): Path<Name>,
    Exact(body): Exact<ApplyRequest>,
) -> Started {
    start(api, caller, Task::Apply(name, body)).await
}

/// Removes a cluster from its hosts, and its VMs from their clouds.
#[utoipa::path(post, path = "/v1/clusters/{name}/delete", params(("name" = Name, Path)), request_body = PlainRequest,
    responses((status = 202, description = "It has begun.", body = Operation)))]
pub async fn delete_cluster(
    api: State<Api>,
    caller: Extension<Caller>,
    Path(name): Path<Name>,
    Exact(body): Exact<PlainRequest>,
) -> Started {
    start(api, caller, Task::Delete(name, body.options)).await
}

/// Drains and restarts nodes, one by one.
#[utoipa::path(post, path = "/v1/clusters/{name}/reboot", params(("name" = Name, Path)), request_body = RebootRequest,
    responses((status = 202, description = "It has begun.", body = Operation)))]
pub async fn reboot(
    api: State<Api>,
    caller: Extension<Caller>,
    Path(name): Path<Name>,
    Exact(body): Exact<RebootRequest>,
) -> Started {
    start(api, caller, Task::Reboot(name, body)).await
}

/// Takes over a running cluster.
#[utoipa::path(post, path = "/v1/clusters/{name}/adopt", params(("name" = Name, Path)), request_body = AdoptRequest,
    responses((status = 202, description = "It has begun. Its report has the cluster's file.", body = Operation)))]
pub async fn adopt(
    api: State<Api>,
    caller: Extension<Caller>,
    Path(name): Path<Name>,
    Exact(body): Exact<AdoptRequest>,
) -> Started {
    start(api, caller, Task::Adopt(name, body)).await
}

/// Replaces the CA that all agents trust.
#[utoipa::path(post, path = "/v1/ca/rotate", request_body = PlainRequest,
    responses((status = 202, description = "It has begun.", body = Operation)))]
pub async fn rotate_ca(api: State<Api>, caller: Extension<Caller>, Exact(body): Exact<PlainRequest>) -> Started {
    start(api, caller, Task::RotateCa(body.options)).await
}

/// Removes the cloud resources of a cluster that this state does not know.
#[utoipa::path(post, path = "/v1/orphans/{id}/delete", params(("id" = Name, Path)), request_body = OrphanRemoval,
    responses((status = 202, description = "It has begun.", body = Operation)))]
pub async fn remove_orphan(
    api: State<Api>,
    caller: Extension<Caller>,
    Path(id): Path<Name>,
    Exact(body): Exact<OrphanRemoval>,
) -> Started {
    start(api, caller, Task::RemoveOrphan(id, body)).await
}
