//! The REST API, through which every client reaches the controller.

pub mod bodies;
mod guard;
pub(crate) mod json;
mod listen;
mod metrics;
mod page;
mod problem;
mod routes;
mod running;

use std::{sync::Arc, time::Duration};

use axum::{Router, middleware};
use tokio::net::TcpListener;

use self::{guard::Guard, metrics::Metrics, running::Runner};
pub use self::{
    guard::{LocalToken, REQUEST_LIMIT},
    listen::Tls,
    problem::{Problem, ProblemCode},
    routes::document,
    running::HEARTBEAT,
};
use crate::{controller::Controller, watch::Watch};

pub struct Settings {
    pub local_token: Option<LocalToken>,
    pub tls: Option<Tls>,
    pub life: Life,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    /// Its operations end with it.
    OneCommand,
    /// It watches the clusters, and takes over the operations of others like it.
    Service { look_every: Duration },
}

#[derive(Clone)]
struct Api {
    controller: Controller,
    runner: Arc<Runner>,
    watch: Arc<Watch>,
    metrics: Arc<Metrics>,
}

/// Never returns.
pub async fn serve(listener: TcpListener, controller: Controller, Settings { local_token, tls, life }: Settings) {
    let (watch, metrics) = (Arc::new(Watch::new(controller.clone())), Arc::new(Metrics::new()));
    let runner = Runner::new(controller.clone(), watch.clone(), metrics.clone(), life);
    let guard = Guard::new(controller.clone(), local_token, life);
    tokio::spawn(runner.clone().keep_sweeping());
    if let Life::Service { look_every } = life {
        tokio::spawn(watch.clone().keep_looking(look_every));
    }
    let api = Api { controller, runner, watch, metrics: metrics.clone() };
    // Wrapped as a whole, so that unknown paths and methods pass through the same checks.
    let guarded = Router::new()
        .fallback_service(routes::router().with_state(api.clone()))
        .layer(middleware::from_fn_with_state(guard.clone(), guard::authenticate));
    let router = routes::public()
        .merge(page::router())
        .with_state(api)
        .fallback_service(guarded)
        .layer(middleware::from_fn_with_state(guard, guard::limit));
    let whole = Router::new()
        .fallback_service(router)
        .layer(middleware::map_response(problem::from_rejection))
        .layer(middleware::map_response(page::with_safety_headers))
        .layer(middleware::from_fn_with_state(metrics, metrics::count));
    listen::accept(listener, tls, whole).await
}
