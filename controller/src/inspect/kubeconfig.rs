//! `kubeconfig`: a user's credentials, for a control plane that answers now.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use serde_json::json;
use windlass_shared::{
    finding::{Code, Finding},
    name::Name,
    pki::{PrivateKey, Subject},
    secret::Secret,
    spec::Address,
};

use crate::{
    controller::Controller,
    error::Error,
    link::Door,
    record::ClusterRecord,
    render,
    survey::{observe, serves},
};

/// Whom a kubeconfig is for. With neither a user nor a group, it is an administrator's.
#[derive(Default, Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Access {
    #[param(min_length = 1, max_length = 256, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    pub user: Option<String>,
    #[param(min_length = 1, max_length = 256, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    pub group: Option<String>,
    #[param(minimum = 1, maximum = 31_536_000)]
    pub ttl_seconds: Option<u64>,
}

impl Access {
    pub fn describe(&self) -> String {
        let named = |what, name: &Option<String>| name.as_ref().map(|name| format!("{what} {name:?}"));
        let admin = (self.user.is_none() && self.group.is_none()).then(|| "administrator".to_owned());
        let parts = [
            admin,
            named("user", &self.user),
            named("group", &self.group),
            self.ttl_seconds.map(|it| format!("for {it} s")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl Controller {
    pub async fn kubeconfig(&self, name: &Name, access: &Access) -> Result<Secret, Error> {
        let record = self.store().existing_cluster(name).await?;
        let (spec, authority) = (&record.spec, &record.authorities.cluster);
        let mut cluster = json!({"certificate-authority-data": STANDARD.encode(&authority.certificate)});
        let endpoint = match render::own_endpoint(spec) {
            Some(endpoint) => endpoint,
            None => {
                let address = live_control_plane(&Door::new(self, spec).await?, &record).await?;
                if !record.api_names.contains(&address.host) {
                    cluster["tls-server-name"] = json!("kubernetes");
                }
                address.with_port(spec.networking.api_port)
            }
        };
        cluster["server"] = json!(format!("https://{endpoint}"));

        let key = PrivateKey::generate()?;
        let group = access.group.as_deref().or(access.user.is_none().then_some("kubeadm:cluster-admins"));
        let subject = Subject::KubernetesUser { name: access.user.as_deref().unwrap_or("kubernetes-admin"), group };
        let lifetime = access.ttl_seconds.map_or_else(|| render::certificate_lifetime(spec), Duration::from_secs);
        let certificate = authority.sign(subject, &key.public_key()?, lifetime)?;
        let (user, context) = match &access.user {
            Some(user) => (format!("{user}@{name}"), format!("{user}@{name}")),
            None => (format!("{name}-admin"), name.to_string()),
        };
        let credentials = json!({"client-certificate-data": STANDARD.encode(certificate), "client-key-data": STANDARD.encode(key.pem())});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": context, "context": {"cluster": name, "user": user}}],
            "current-context": context,
        });
        Ok(Secret::new(serde_saphyr::to_string(&config).expect("JSON is YAML")))
    }
}

/// The first to report a ready API server. With none, any: its API may be up although its agent is not.
async fn live_control_plane<'a>(door: &Door<'_>, record: &'a ClusterRecord) -> Result<&'a Address, Finding> {
    let mut answers = FuturesUnordered::new();
    for (name, node) in record.control_planes() {
        answers.push(async move {
            let address = node.address.as_ref()?;
            let link = door.reach_member(name, node).await.ok()?;
            serves(record, &observe(&link, None).await.ok()?.observation).then_some(address)
        });
    }
    while let Some(answer) = answers.next().await {
        if let Some(address) = answer {
            return Ok(address);
        }
    }
    let any = record.control_planes().find_map(|(_, node)| node.address.as_ref());
    any.ok_or_else(|| Finding::new(Code::ApiServerNotReady, "The cluster has no control plane left."))
}
