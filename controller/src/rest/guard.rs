//! What a request passes before its route: rates, the token, its role, and a time limit.

use std::{hash::Hash, net::IpAddr, num::NonZeroU32, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::header::AUTHORIZATION,
    middleware::Next,
    response::Response,
};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use subtle::ConstantTimeEq;
use windlass_shared::secret::Secret;

use super::{Life, Problem, ProblemCode, listen::Peer};
use crate::{
    controller::Controller,
    history::{ApiToken, Caller, TokenRole},
};

/// Until an answer's headers; an operation and its events have no such limit.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(300);
const TOKEN_RATE: u32 = 200;
/// Many callers may be behind one load balancer.
const ADDRESS_RATE: u32 = 1000;
/// So many seconds' worth may come at once.
const BURST_SECONDS: u32 = 5;
const FORGET_RATES_EVERY: Duration = Duration::from_secs(30);

/// An administrator's token that is in no database, and counts only from this machine.
pub struct LocalToken {
    pub actor: String,
    pub secret: Secret,
}

pub(super) struct Guard {
    controller: Controller,
    local_token: Option<LocalToken>,
    life: Life,
    addresses: DefaultKeyedRateLimiter<IpAddr>,
    actors: DefaultKeyedRateLimiter<String>,
}

fn limiter<K: Clone + Eq + Hash>(rate: u32) -> DefaultKeyedRateLimiter<K> {
    let count = |count| NonZeroU32::new(count).expect("the rates are above zero");
    RateLimiter::keyed(Quota::per_second(count(rate)).allow_burst(count(rate * BURST_SECONDS)))
}

fn too_fast(rate: u32, who: &str) -> Problem {
    Problem::new(ProblemCode::Busy, format!("{who} may send {rate} requests a second"))
}

impl Guard {
    pub fn new(controller: Controller, local_token: Option<LocalToken>, life: Life) -> Arc<Self> {
        let (addresses, actors) = (limiter(ADDRESS_RATE), limiter(TOKEN_RATE));
        let guard = Arc::new(Self { controller, local_token, life, addresses, actors });
        let kept = guard.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FORGET_RATES_EVERY).await;
                kept.addresses.retain_recent();
                kept.actors.retain_recent();
            }
        });
        guard
    }

    async fn identify(&self, given: &str, peer: IpAddr) -> Result<Caller, Problem> {
        let address = (self.life != Life::OneCommand).then_some(peer);
        if let Some(LocalToken { actor, secret }) = self.local_token.as_ref().filter(|_| peer.is_loopback())
            && bool::from(given.as_bytes().ct_eq(secret.expose().as_bytes()))
        {
            return Ok(Caller { actor: actor.clone(), role: TokenRole::Admin, address, token: None });
        }
        let refusal = |why: &str| Err(Problem::new(ProblemCode::Unauthorized, why));
        match self.controller.store().api_token_with(given).await? {
            None => refusal("the API token is missing or wrong"),
            Some(token) if let Some(why) = token.why_ended() => refusal(&why),
            Some(ApiToken { id, name, role, .. }) => {
                Ok(Caller { actor: format!("{name} ({id})"), role, address, token: Some(id) })
            }
        }
    }
}

pub(super) async fn limit(
    State(guard): State<Arc<Guard>>,
    Extension(Peer(peer)): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    guard.addresses.check_key(&peer).map_err(|_| too_fast(ADDRESS_RATE, "an address"))?;
    tokio::time::timeout(REQUEST_LIMIT, next.run(request)).await.map_err(|_| {
        Problem::new(ProblemCode::Internal, format!("the request took more than {} s", REQUEST_LIMIT.as_secs()))
    })
}

pub(super) async fn authenticate(
    State(guard): State<Arc<Guard>>,
    Extension(Peer(peer)): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given =
        header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, given)| given.trim());
    let caller = guard.identify(given, peer).await?;
    guard.actors.check_key(&caller.actor).map_err(|_| too_fast(TOKEN_RATE, "a token"))?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub(super) async fn admins_only(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if caller.role != TokenRole::Admin {
        tracing::warn!("refused {} {} to {}", request.method(), request.uri().path(), caller.actor);
        return Err(Problem::new(ProblemCode::Forbidden, "this needs a token with the role admin"));
    }
    Ok(next.run(request).await)
}
