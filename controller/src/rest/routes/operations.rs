//! The routes under `/v1/operations`.

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use windlass_shared::name::Name;

use crate::{
    history::{Caller, Operation},
    rest::{
        Api, Problem,
        bodies::{Event, OperationQuery, Operations, Position, page_size},
    },
};

/// Recent operations, but no dry runs.
#[utoipa::path(get, path = "/v1/operations", params(OperationQuery),
    responses((status = 200, description = "The newest first.", body = Operations)))]
pub async fn list_operations(
    State(api): State<Api>,
    Query(query): Query<OperationQuery>,
) -> Result<Json<Operations>, Problem> {
    let limit = page_size(query.limit)?;
    api.runner.sweep_unless_service().await?;
    Ok(Json(Operations { operations: api.controller.store().operations(query.cluster.as_ref(), limit).await? }))
}

/// One operation.
#[utoipa::path(get, path = "/v1/operations/{id}", params(("id" = Name, Path)),
    responses((status = 200, description = "As it stands.", body = Operation)))]
pub async fn operation(State(api): State<Api>, Path(id): Path<Name>) -> Result<Json<Operation>, Problem> {
    Ok(Json(api.controller.store().operation(&id).await?))
}

/// An operation's events, until its end.
#[utoipa::path(get, path = "/v1/operations/{id}/events", params(("id" = Name, Path), Position),
    responses((status = 200, description = "One event on each line that is not empty.", body = Event,
        content_type = "application/x-ndjson")))]
pub async fn events(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<Name>,
    Query(position): Query<Position>,
) -> Result<impl IntoResponse, Problem> {
    api.controller.store().operation(&id).await?;
    let lines = api.runner.follow(id, position.from.unwrap_or(0) as usize, caller);
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

/// Starts no further step of an operation. One that a host has begun runs to its end.
#[utoipa::path(post, path = "/v1/operations/{id}/cancel", params(("id" = Name, Path)),
    responses((status = 202, description = "As it stood. Its events tell how it ends.", body = Operation)))]
pub async fn cancel(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<Name>,
) -> Result<(StatusCode, Json<Operation>), Problem> {
    Ok((StatusCode::ACCEPTED, Json(api.runner.cancel(&caller, &id).await?)))
}
