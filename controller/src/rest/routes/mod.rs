//! Every route, with the role that it needs. The OpenAPI document is made from the same list.

mod access;
mod changes;
mod clusters;
mod dial_in;
mod files;
mod hosts;
mod operations;
mod service;

use axum::{Router, extract::DefaultBodyLimit, middleware};
use utoipa::{
    OpenApi as _,
    openapi::{
        Content, OpenApi, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};
use utoipa_axum::{
    router::{OpenApiRouter, UtoipaMethodRouterExt},
    routes,
};
use windlass_shared::{
    spec::{MAX_FILE_BYTES, MAX_INPUT_BYTES},
    wire::LogSource,
};

use super::{Api, Problem, guard, problem::MEDIA_TYPE};
use crate::{bootstrap::MAX_AGENT_BYTES, history::TokenRole};

const MAX_BODY_BYTES: usize = 256 << 10;
/// JSON spells a byte with at most six.
const MAX_APPLY_BYTES: usize = 6 * MAX_FILE_BYTES + 3 * MAX_INPUT_BYTES + MAX_BODY_BYTES;

fn for_all() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(service::healthz)).routes(routes!(service::openapi))
}

fn for_readers() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(clusters::list_clusters))
        .routes(routes!(clusters::health))
        .routes(routes!(clusters::status))
        .routes(routes!(clusters::doctor))
        .routes(routes!(clusters::logs))
        .routes(routes!(clusters::list_orphans))
        .routes(routes!(operations::list_operations))
        .routes(routes!(operations::operation))
        .routes(routes!(operations::events))
        .routes(routes!(access::caller))
        .routes(routes!(hosts::ca))
        .routes(routes!(service::template))
        .routes(routes!(service::schema))
        .routes(routes!(service::metrics))
}

fn for_admins() -> OpenApiRouter<Api> {
    let with_file = DefaultBodyLimit::max(MAX_APPLY_BYTES);
    OpenApiRouter::new()
        .routes(routes!(changes::apply).layer(with_file))
        .routes(routes!(changes::delete_cluster))
        .routes(routes!(changes::reboot))
        .routes(routes!(changes::adopt))
        .routes(routes!(changes::rotate_ca))
        .routes(routes!(changes::remove_orphan))
        .routes(routes!(operations::cancel))
        .routes(routes!(clusters::kubeconfig))
        .routes(routes!(clusters::bundle))
        .routes(routes!(clusters::backup))
        .routes(routes!(hosts::add_agent).layer(DefaultBodyLimit::max(MAX_AGENT_BYTES)))
        .routes(routes!(hosts::user_data).layer(with_file))
        .routes(routes!(hosts::trust_key))
        .routes(routes!(dial_in::invitation).layer(with_file))
        .routes(routes!(files::missing_files))
        .routes(routes!(files::add_file))
        .routes(routes!(access::list_tokens, access::create_token))
        .routes(routes!(access::revoke_token))
        .routes(routes!(access::audit))
}

pub(super) fn public() -> Router<Api> {
    for_all().into()
}

pub(super) fn router() -> Router<Api> {
    let for_admins = Router::from(for_admins()).route_layer(middleware::from_fn(guard::admins_only));
    Router::from(for_readers()).merge(for_admins).layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "windlass"), components(schemas(Problem, LogSource)))]
struct Basis;

pub fn document() -> OpenApi {
    let mut document = Basis::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new().description("What is wrong.").content(MEDIA_TYPE, problem).build();
    for (routes, role) in
        [(for_all(), None), (for_readers(), Some(TokenRole::ReadOnly)), (for_admins(), Some(TokenRole::Admin))]
    {
        let mut part = routes.into_openapi();
        let methods =
            part.paths.paths.values_mut().flat_map(|it| [&mut it.get, &mut it.put, &mut it.post, &mut it.delete]);
        for route in methods.flatten() {
            route.tags = None;
            route.security = role.map(|role| vec![SecurityRequirement::new("token", [role.to_string()])]);
            route.responses.responses.extend(["4XX", "5XX"].map(|statuses| (statuses.into(), problem.clone().into())));
        }
        document.merge(part);
    }
    document
}
