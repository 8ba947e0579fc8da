//! What a listing shows, and the tags by which it is found.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};
use windlass_shared::name::{ClusterId, Name};

const MAX_NAME_BYTES: usize = 55;
const ID_BYTES_IN_NAME: usize = 8;

/// The cluster that a resource was made for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub id: ClusterId,
    pub name: Name,
}

impl Owner {
    pub const ID_TAG: &str = "windlass-cluster-id";
    pub const NAME_TAG: &str = "windlass-cluster";
    pub const NODE_TAG: &str = "windlass-node";

    /// Valid in every cloud.
    pub fn tags(&self, node: Option<&Name>) -> BTreeMap<String, String> {
        let own = [(Self::ID_TAG, self.id.to_string()), (Self::NAME_TAG, Self::tag_value(&self.name))];
        let node = node.map(|node| (Self::NODE_TAG, Self::tag_value(node)));
        own.into_iter().chain(node).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// Google's labels have no dots.
    pub fn tag_value(name: &Name) -> String {
        name.as_str().replace('.', "_")
    }

    /// The inverse of [`Self::tags`]. Absent for what windlass did not make.
    pub fn from_tags(tags: &BTreeMap<String, String>) -> Option<(Self, Option<Name>)> {
        let name = |key| tags.get(key)?.replace('_', ".").parse().ok();
        Some((
            Self { id: ClusterId(tags.get(Self::ID_TAG)?.clone()), name: name(Self::NAME_TAG)? },
            name(Self::NODE_TAG),
        ))
    }

    /// At most 55 lower-case letters, digits and single `-`, with a letter first, so that a driver can add to it.
    pub fn resource_name(&self, part: &str) -> String {
        let id: String = self.id.0.chars().take(ID_BYTES_IN_NAME).collect();
        let room = MAX_NAME_BYTES.saturating_sub(part.len() + id.len() + 2);
        let cluster = self.name.as_str().trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        let cluster: String = (if cluster.is_empty() { "k8s" } else { cluster }).chars().take(room).collect();
        let words = [cluster.as_str(), part, &id].into_iter().flat_map(|text| text.split(['-', '.']));
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
    }
}

/// In the order in which they can be removed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display, utoipa::ToSchema,
)]
#[schema(as = ResourceKind)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    #[strum(serialize = "VM")]
    Vm,
    Disk,
    Address,
    Firewall,
    /// What the cloud made to hold the rest, such as Tumblebug's namespace with its networks and keys.
    Container,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, utoipa::ToSchema)]
#[schema(as = ResourceState)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Starting,
    /// A running VM, or anything else that exists. Also any state that the driver does not know.
    Present,
    /// It still bills.
    Stopped,
    Deleting,
    /// The cloud says so for certain.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub kind: Kind,
    /// As the cloud's console shows it. With the kind it is unique in the account, and it never changes.
    pub id: String,
    /// Of a firewall, that of its [`super::Firewall`], which the cloud may hold as several resources.
    pub name: String,
    pub owner: Owner,
    /// Of a VM, and of what was made with one.
    pub node: Option<Name>,
    /// Empty where the resource has none.
    pub region: String,
    pub zone: Option<String>,
    pub state: State,
    /// The cloud's own word for the state, and its reason if it gives one.
    pub status: String,
    #[serde(rename = "publicIP")]
    pub public_ip: Option<IpAddr>,
    #[serde(rename = "privateIP")]
    pub private_ip: Option<IpAddr>,
    /// What the cloud's own controller manager would put in a Node's `providerID`.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// What else its driver needs to find it again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub handle: BTreeMap<String, String>,
}

impl Resource {
    /// One that exists, with nothing else known of it. Absent unless windlass's tags are among `tags`.
    pub fn tagged(kind: Kind, id: String, name: String, tags: &BTreeMap<String, String>) -> Option<Self> {
        let (owner, node) = Owner::from_tags(tags)?;
        Some(Self {
            kind,
            id,
            name,
            owner,
            node,
            region: String::new(),
            zone: None,
            state: State::Present,
            status: String::new(),
            public_ip: None,
            private_ip: None,
            provider_id: None,
            handle: BTreeMap::new(),
        })
    }

    pub fn key(&self) -> (Kind, &str) {
        (self.kind, &self.id)
    }

    /// Where the controller dials a VM. One that is still starting may be yet to get its public address.
    pub fn address(&self) -> Option<IpAddr> {
        self.public_ip.or(self.private_ip.filter(|_| self.state == State::Present))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn every_cluster_name_gives_valid_names_and_tags(
            cluster in "[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?(\\.[a-z0-9]{1,32})?",
            node in "[a-z0-9]{1,30}-[0-9]{1,9}",
        ) {
            let owner = Owner { id: ClusterId::random(), name: cluster.parse().unwrap() };
            let name = owner.resource_name(&node);
            prop_assert!(name.len() <= MAX_NAME_BYTES && name.starts_with(|c: char| c.is_ascii_lowercase()), "{name}");
            prop_assert!(name.contains(&node) && !name.contains("--") && !name.contains('.'), "{name}");
            let node: Name = node.parse().unwrap();
            prop_assert_eq!(Owner::from_tags(&owner.tags(Some(&node))), Some((owner, Some(node))));
        }
    }
}
