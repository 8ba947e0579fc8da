//! Tokens and the audit log.

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use windlass_shared::name::Name;

use crate::{
    history::{ApiToken, Caller, Deed},
    rest::{
        Api, Problem,
        bodies::{Audit, AuditQuery, NewToken, TokenRequest, Tokens, lifetime, page_size},
        json::Exact,
    },
};

/// Whose token this is.
#[utoipa::path(get, path = "/v1/caller", responses((status = 200, description = "Its name and role.", body = Caller)))]
pub async fn caller(Extension(caller): Extension<Caller>) -> Json<Caller> {
    Json(caller)
}

/// All tokens, also those that have ended.
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, description = "The oldest first.", body = Tokens)))]
pub async fn list_tokens(State(api): State<Api>) -> Result<Json<Tokens>, Problem> {
    Ok(Json(Tokens { tokens: api.controller.store().api_tokens().await? }))
}

/// Makes a token.
#[utoipa::path(post, path = "/v1/tokens", request_body = TokenRequest,
    responses((status = 201, description = "Its secret is never shown again.", body = NewToken)))]
pub async fn create_token(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Exact(TokenRequest { name, role, ttl_seconds }): Exact<TokenRequest>,
) -> Result<(StatusCode, Json<NewToken>), Problem> {
    let entry = |it: &ApiToken| {
        caller.did(Deed::CreateToken, Some(&it.name), format!("{}; {role}; until {:.0}", it.id, it.expires))
    };
    let (token, secret) = api.controller.store().create_api_token(name, role, lifetime(ttl_seconds)?, entry).await?;
    Ok((StatusCode::CREATED, Json(NewToken { token, secret })))
}

/// Ends a token at once, on all controllers.
#[utoipa::path(post, path = "/v1/tokens/{id}/revoke", params(("id" = Name, Path)),
    responses((status = 200, description = "The token.", body = ApiToken)))]
pub async fn revoke_token(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<Name>,
) -> Result<Json<ApiToken>, Problem> {
    let store = api.controller.store();
    let entry = caller.did(Deed::RevokeToken, Some(&store.api_token(&id).await?.name), id.to_string());
    store.revoke_api_token(&id, &entry).await?;
    Ok(Json(store.api_token(&id).await?))
}

/// Who has changed what, or been given a key.
#[utoipa::path(get, path = "/v1/audit", params(AuditQuery),
    responses((status = 200, description = "The newest first.", body = Audit)))]
pub async fn audit(State(api): State<Api>, Query(query): Query<AuditQuery>) -> Result<Json<Audit>, Problem> {
    Ok(Json(Audit { entries: api.controller.store().audit(query.before.as_ref(), page_size(query.limit)?).await? }))
}
