//! The routes that prepare hosts for enrolment.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use windlass_shared::{digest::Digest, name::Name, secret::Secret};

use super::dial_in;
use crate::{
    bootstrap::{HostSetUp, Pin},
    history::{Caller, Deed},
    render::commas,
    rest::{
        Api, Problem,
        bodies::{Binary, Ca, TrustedKey, UserData, UserDataRequest, lifetime},
        json::Exact,
    },
};

const KEY_BYTES: std::ops::RangeInclusive<usize> = 32..=2048;

/// Keeps an agent binary of up to 64 MiB.
#[utoipa::path(put, path = "/v1/agents/{sha256}", params(("sha256" = Digest, Path)),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "It has that digest.", body = Pin)))]
pub async fn add_agent(State(api): State<Api>, Path(sha256): Path<Digest>, body: Bytes) -> Result<Json<Pin>, Problem> {
    if Digest::of_bytes(&body) != sha256 {
        return Err(Problem::bad_request("the body does not have the sha256 in the path"));
    }
    Ok(Json(api.controller.binaries().add(body).await?))
}

/// Makes the user-data to boot new hosts with.
#[utoipa::path(post, path = "/v1/user-data", request_body = UserDataRequest,
    responses((status = 200, description = "It has a token, and no key.", body = UserData)))]
pub async fn user_data(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Exact(request): Exact<UserDataRequest>,
) -> Result<Json<UserData>, Problem> {
    let lifetime = lifetime(request.ttl_seconds)?;
    if request.agents.is_empty() {
        return Err(Problem::bad_request("agents must name at least one binary"));
    }
    if request.dial_in.is_some() && request.uses.get() > 1 {
        return Err(Problem::bad_request("user-data for a worker that dials in is for one host, so uses must be 1"));
    }
    let pins = api.controller.binaries().pins(&request.agents).await?;
    let ca = api.controller.ca_certificate().await?;
    let (ticket, dial_in) = match request.dial_in {
        Some(worker) => dial_in::invite(&api, &caller, worker).await.map(|made| (Some(made.id), Some(made.dial_in)))?,
        None => (None, None),
    };
    let detail = format!("{} uses; for {} s; agents {}", request.uses, request.ttl_seconds, commas(&request.agents));
    api.controller.store().record(&caller.did(Deed::UserData, None, detail)).await?;
    let token = api.controller.create_token(request.uses.get(), lifetime, ticket.as_ref()).await?;
    let (url, dial_in) = (request.agent_url.as_ref(), dial_in.as_ref());
    let set_up = HostSetUp { ca_certificate: &ca, token: &token, pins: &pins, url, dial_in, ssh_keys: &[] };
    Ok(Json(UserData { user_data: Secret::new(set_up.user_data()) }))
}

/// The CA that agents trust.
#[utoipa::path(get, path = "/v1/ca", responses((status = 200, description = "In PEM.", body = Ca)))]
pub async fn ca(State(api): State<Api>) -> Result<Json<Ca>, Problem> {
    Ok(Json(Ca { certificate: api.controller.ca_certificate().await? }))
}

/// Admits the key that `windlass-agent install` has printed.
#[utoipa::path(post, path = "/v1/trusted-keys", request_body = TrustedKey,
    responses((status = 204, description = "The host can become a node.")))]
pub async fn trust_key(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Exact(request): Exact<TrustedKey>,
) -> Result<StatusCode, Problem> {
    if !STANDARD.decode(&request.key.0).is_ok_and(|der| KEY_BYTES.contains(&der.len())) {
        return Err(Problem::bad_request("the host's key is not a public key in base64"));
    }
    if request.invitation.as_ref().is_some_and(|id| id.0.parse::<Name>().is_err()) {
        return Err(Problem::bad_request("the invitation is not an id"));
    }
    api.controller.store().record(&caller.did(Deed::TrustKey, None, &request.key.0)).await?;
    if !api.controller.trust_key(&request.key, request.invitation.as_ref()).await? {
        return Err(Problem::bad_request("the invitation is unknown, or another key has it"));
    }
    Ok(StatusCode::NO_CONTENT)
}
