//! What the API server knows of this node, of kube-system's pods and of cluster DNS.

use std::{net::IpAddr, time::Duration};

use serde_json::Value;
use tokio::time::timeout;
use windlass_shared::wire::{DnsProbe, KubeVerb};

use crate::{dns, kube::Client};

const CALL_LIMIT: Duration = Duration::from_secs(3);
const DNS_LIMIT: Duration = Duration::from_secs(2);
const PODS: &str = "/api/v1/namespaces/kube-system/pods";
/// Enough to judge by; a diagnosis must not load a large cluster.
const MAX_ITEMS: usize = 200;
const MAX_DNS_PODS: usize = 3;

/// `Ok(None)` when there is no such object.
async fn get(client: &Client, path: &str) -> Result<Option<Value>, String> {
    let answer = timeout(CALL_LIMIT, client.call(KubeVerb::Get, path, None)).await;
    let answer = answer.map_err(|_| format!("no answer within {} s", CALL_LIMIT.as_secs()))?;
    let (status, body) = answer.map_err(|error| error.to_string())?;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    match status {
        200 => Ok(Some(body)),
        404 => Ok(None),
        _ => Err(format!("status {status} {}", body["message"].as_str().unwrap_or_default())),
    }
}

async fn list(client: &Client, path: &str, selector: &str) -> Vec<Value> {
    let list = get(client, &format!("{path}?limit={MAX_ITEMS}&fieldSelector={selector}")).await;
    list.ok().flatten().map(|list| items(&list["items"]).cloned().collect()).unwrap_or_default()
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Asks with the kubelet's own credentials, so a failure is the kubelet's too.
pub async fn node(name: &str) -> Result<Option<Value>, String> {
    let client = Client::kubelet().map_err(|error| error.to_string())?;
    get(&client, &format!("/api/v1/nodes/{name}")).await
}

pub async fn nodes(admin: &Client) -> Vec<Value> {
    list(admin, "/api/v1/nodes", "").await
}

pub async fn pending_pods(admin: &Client) -> Vec<Value> {
    list(admin, PODS, "status.phase%3DPending").await
}

pub async fn pods_on(node: &str) -> Vec<Value> {
    let Ok(client) = Client::kubelet() else { return Vec::new() };
    list(&client, PODS, &format!("spec.nodeName%3D{node}")).await
}

pub async fn dns_answers(probe: &DnsProbe) -> bool {
    timeout(DNS_LIMIT, dns::answers(probe)).await.is_ok()
}

/// How far a query gets while the DNS Service is silent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DnsPath {
    Unknown,
    NoReadyPod,
    PodsSilent(Vec<IpAddr>),
    PodAnswers(IpAddr),
}

pub async fn dns_path(probe: &DnsProbe) -> DnsPath {
    let Ok(client) = Client::kubelet() else { return DnsPath::Unknown };
    // A kubelet may read Endpoints, but not EndpointSlices.
    let Ok(endpoints) = get(&client, "/api/v1/namespaces/kube-system/endpoints/kube-dns").await else {
        return DnsPath::Unknown;
    };
    let endpoints = endpoints.unwrap_or_default();
    let addresses = items(&endpoints["subsets"]).flat_map(|subset| items(&subset["addresses"]));
    let pods: Vec<IpAddr> = addresses.filter_map(|each| each["ip"].as_str()?.parse().ok()).take(MAX_DNS_PODS).collect();
    let asked = pods.iter().map(|&server| async move { dns_answers(&DnsProbe { server, ..probe.clone() }).await });
    match futures_util::future::join_all(asked).await.iter().position(|answered| *answered) {
        Some(place) => DnsPath::PodAnswers(pods[place]),
        None if pods.is_empty() => DnsPath::NoReadyPod,
        None => DnsPath::PodsSilent(pods),
    }
}
