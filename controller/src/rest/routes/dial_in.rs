//! Checks a request for a worker that dials in, and makes its ticket.

use axum::{Extension, Json, extract::State};
use windlass_shared::{
    name::Name,
    spec::{self, Address, ClusterSpec, NetworkMode, Role},
    wire::relay::DialIn,
};

use crate::{
    history::{Caller, Deed},
    rest::{
        Api, Problem, ProblemCode,
        bodies::{Invitation, Worker},
        json::Exact,
    },
};

/// Prepares for `windlass-agent install --dial-in`, which reads `dialIn` from stdin.
#[utoipa::path(post, path = "/v1/invitations", request_body = Worker,
    responses((status = 200, description = "Its id binds the host's key to the worker.", body = Invitation)))]
pub async fn invitation(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Exact(worker): Exact<Worker>,
) -> Result<Json<Invitation>, Problem> {
    Ok(Json(invite(&api, &caller, worker).await?))
}

pub async fn invite(api: &Api, caller: &Caller, Worker { node, cluster, file }: Worker) -> Result<Invitation, Problem> {
    let spec = match (cluster, &file) {
        (Some(name), None) => {
            api.controller.store().cluster(&name).await?.map(|record| record.spec).ok_or_else(|| {
                let hint = "hint: until a cluster exists, name its file with -f in place of --cluster";
                Problem::new(ProblemCode::NoSuchCluster, format!("there is no cluster named {name}\n{hint}"))
            })?
        }
        (None, Some(file)) => spec::outline(file).map_err(|error| Problem::bad_file(&error, "file", file))?.0,
        _ => return Err(Problem::bad_request("a worker that dials in needs either cluster or file")),
    };
    check(&spec, &node, file.is_some()).map_err(Problem::bad_request)?;
    if relays(&spec).is_empty() {
        let hint = "hint: build the cluster first, then name it with --cluster";
        return Err(Problem::bad_request(format!("no control plane's address is known yet\n{hint}")));
    }
    api.controller.store().record(&caller.did(Deed::Invite, Some(&spec.name), node.to_string())).await?;
    let (id, ticket) = api.controller.invite(&spec.name, &node).await?;
    Ok(Invitation { id, dial_in: DialIn { relays: relays(&spec), cluster: spec.name, node, ticket } })
}

/// A record need not have the node yet; a file that the user names must.
fn check(spec: &ClusterSpec, name: &Name, is_file: bool) -> Result<(), String> {
    let entry = format!("hint: write it as {{name: {name}, role: worker, dialIn: true}}");
    match spec.nodes.iter().find(|node| node.name == *name) {
        _ if spec.network != NetworkMode::Mesh => Err(format!(
            "cluster {} has `network: {}`; only a mesh takes workers that dial in",
            spec.name, spec.network
        )),
        Some(node) if node.role == Role::ControlPlane => {
            Err(format!("{name} is a control plane; only workers dial in"))
        }
        Some(node) if is_file && node.address.is_some() => Err(format!("{name} has an address in the file\n{entry}")),
        None if is_file => Err(format!("the file has no node named {name}\n{entry}")),
        _ => Ok(()),
    }
}

/// A worker may be able to reach a control plane only where its peers do.
fn relays(spec: &ClusterSpec) -> Vec<Address> {
    let mut relays = Vec::new();
    for node in spec.control_planes() {
        let for_peers = node.peer_address.map(|at| Address { host: at.ip().to_string(), port: at.port() });
        relays.extend(node.address.clone().into_iter().chain(for_peers));
    }
    relays.dedup();
    relays
}
