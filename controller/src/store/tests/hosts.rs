use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use windlass_shared::{
    name::Name,
    pki::{PublicKey, TicketId, Token, YEAR},
    wire::Epoch,
};

use super::{Kind, State, on_both};
use crate::{formats::assert_nothing_lost, store::*};

struct Fixture {
    store: Store,
    names: [Name; 3],
    _state: State,
}

impl Fixture {
    async fn new(kind: Kind) -> Self {
        let state = State::new(kind);
        let names = ["demo", "edge1", "other"].map(|name| name.parse().unwrap());
        Self { store: state.open().await, names, _state: state }
    }

    fn edge(&self) -> Candidate<'_> {
        Candidate { cluster: &self.names[0], node: &self.names[1], is_worker: true, way: Way::DialsIn }
    }

    fn dialled(&self) -> Candidate<'_> {
        Candidate { way: Way::Dialled, ..self.edge() }
    }

    async fn user_data(&self) -> (TicketId, Token) {
        let ticket = self.store.invite(&self.names[0], &self.names[1]).await.unwrap();
        let token = self.store.create_token(1, YEAR, Some(&ticket)).await.unwrap();
        (ticket, token)
    }

    async fn enrol(&self, name: &str, token: &Token, candidate: Candidate<'_>) -> Result<Admitted, Refusal> {
        self.store.enrol(&key(name), &token.id, candidate, |_| true).await.unwrap()
    }

    async fn tickets(&self) -> Vec<TicketId> {
        self.store.tickets_for(&self.names[0], &self.names[1]).await.unwrap()
    }
}

fn key(text: &str) -> PublicKey {
    PublicKey(text.into())
}

async fn only_a_proved_new_key_at_a_dialled_address_spends_a_shared_token(kind: Kind) {
    let it = Fixture::new(kind).await;
    let token = it.store.create_token(2, YEAR, None).await.unwrap();

    assert_eq!(it.store.enrol(&key("a"), &token.id, it.dialled(), |_| false).await.unwrap(), Err(Refusal::Invalid));
    assert_eq!(it.enrol("a", &Token::generate(), it.dialled()).await, Err(Refusal::Invalid));
    assert_eq!(it.enrol("a", &token, it.edge()).await, Err(Refusal::OnlyFor(Scope::AnyDialledHost)));
    let first = it.enrol("a", &token, it.dialled()).await.unwrap();
    assert_eq!(it.enrol("a", &token, it.dialled()).await, Ok(first));
    assert!(it.enrol("b", &token, it.dialled()).await.is_ok());
    assert_eq!(it.enrol("c", &token, it.dialled()).await, Err(Refusal::UsedUp));
    assert_eq!(it.store.host(&key("c")).await.unwrap(), None);
}

async fn a_bound_token_and_its_key_are_good_for_one_worker(kind: Kind) {
    let it = Fixture::new(kind).await;
    let (_, token) = it.user_data().await;
    let others = [
        Candidate { node: &it.names[2], ..it.edge() },
        Candidate { node: &it.names[2], ..it.dialled() },
        Candidate { cluster: &it.names[2], ..it.edge() },
        Candidate { is_worker: false, ..it.dialled() },
    ];
    for other in others {
        std::assert_matches!(it.enrol("a", &token, other).await, Err(Refusal::OnlyFor(_)), "{other:?}");
    }
    it.enrol("a", &token, it.edge()).await.unwrap();
    assert_eq!(it.enrol("b", &token, it.edge()).await, Err(Refusal::UsedUp));

    it.store.trust(&key("a")).await.unwrap();
    let scope = it.store.host(&key("a")).await.unwrap().unwrap().scope;
    assert!(scope.allows(it.edge()) && scope.allows(it.dialled()));
    assert!(!others.into_iter().any(|other| scope.allows(other)));
}

async fn a_name_goes_to_its_last_host_until_there_is_new_user_data(kind: Kind) {
    let it = Fixture::new(kind).await;
    assert_eq!(it.tickets().await, []);
    let ((first, token), (unused, _)) = (it.user_data().await, it.user_data().await);
    assert_eq!(it.tickets().await, [unused, first.clone()]);

    let old = it.enrol("old", &token, it.edge()).await.unwrap();
    assert_eq!(it.tickets().await, [TicketId::of_host(&old.id), first]);

    let (second, token) = it.user_data().await;
    assert_eq!(it.tickets().await, std::slice::from_ref(&second));
    let new = it.enrol("new", &token, it.edge()).await.unwrap();
    assert_eq!(it.tickets().await, [TicketId::of_host(&new.id), second]);

    it.store.revoke(&key("new")).await.unwrap();
    assert_eq!(it.tickets().await, []);
}

async fn an_invitation_binds_one_trusted_key(kind: Kind) {
    let it = Fixture::new(kind).await;
    let ticket = it.store.invite(&it.names[0], &it.names[1]).await.unwrap();
    assert!(!it.store.trust_for(&key("a"), Some(&TicketId::random())).await.unwrap());
    assert!(it.store.trust_for(&key("a"), Some(&ticket)).await.unwrap());
    assert!(!it.store.trust_for(&key("b"), Some(&ticket)).await.unwrap());
    assert_eq!(it.tickets().await.last(), Some(&ticket));
}

/// For PostgreSQL, it is moved there first.
async fn a_database_of_format_1_opens_whole(kind: Kind) {
    let state = State::new(kind);
    let file = SqliteConnectOptions::new().filename(state.folder.path().join("windlass.db")).create_if_missing(true);
    let mut old = SqliteConnection::connect_with(&file).await.unwrap();
    sqlx::raw_sql(include_str!("../../../../tests/formats/database-1.sql")).execute(&mut old).await.unwrap();
    let stored = "SELECT record, certificate, tokens.id FROM clusters, authority, tokens";
    let (stored, ca, token): (String, String, String) = sqlx::query_as(stored).fetch_one(&mut old).await.unwrap();
    old.close().await.unwrap();

    if let Some(database) = state.database() {
        assert_eq!(move_state(state.folder.path(), &database).await.unwrap(), 1);
    }
    let store = state.open().await;

    let record = store.existing_cluster(&"demo".parse().unwrap()).await.unwrap();
    assert_nothing_lost(&stored, &record);
    assert_eq!(store.authority().await.unwrap().certificate, ca);
    assert_eq!(store.next_epoch(Epoch(0)).await.unwrap(), Epoch(2));
    for (name, node) in &record.nodes {
        let candidate = Candidate { cluster: &record.spec.name, node: name, is_worker: false, way: Way::Dialled };
        assert!(store.host(&node.key).await.unwrap().unwrap().scope.allows(candidate));
        assert_eq!(store.enrol(&key("new"), &token, candidate, |_| true).await.unwrap().map_err(is_spent), Err(true));
    }
}

/// Which of the two it is depends on today's date.
fn is_spent(refusal: Refusal) -> bool {
    matches!(refusal, Refusal::Expired(_) | Refusal::UsedUp)
}

async fn the_token_of_a_vm_admits_one_key_under_one_name_and_ends_with_its_cluster(kind: Kind) {
    let it = Fixture::new(kind).await;
    let [cluster, node, other] = &it.names;
    let row = sqlx::query("INSERT INTO clusters (name, epoch, record) VALUES ($1, 0, '')").bind(cluster.as_str());
    row.execute(&it.store.pool).await.unwrap();
    let vm = Candidate { way: Way::Vm, ..it.edge() };
    let token = it.store.vm_token(cluster, node, YEAR).await.unwrap();
    let for_any_host = it.store.create_token(1, YEAR, None).await.unwrap();

    assert_eq!(it.store.vm_token(cluster, node, YEAR).await.unwrap().text(), token.text());
    for wrong in [Candidate { node: other, ..vm }, Candidate { cluster: other, ..vm }, it.dialled(), it.edge()] {
        std::assert_matches!(it.enrol("a", &token, wrong).await, Err(Refusal::OnlyFor(_)), "{wrong:?}");
    }
    std::assert_matches!(it.enrol("a", &for_any_host, vm).await, Err(Refusal::OnlyFor(_)));
    let admitted = it.enrol("a", &token, vm).await.unwrap();
    assert_eq!(it.store.host(&key("a")).await.unwrap(), Some(admitted));
    assert_eq!(it.enrol("b", &token, vm).await, Err(Refusal::UsedUp));

    it.store.remove_cluster(cluster, Epoch(0)).await.unwrap();
    assert_eq!(it.store.host(&key("a")).await.unwrap(), None);
    assert_eq!(it.enrol("a", &token, vm).await, Err(Refusal::Invalid));
}

on_both!(
    only_a_proved_new_key_at_a_dialled_address_spends_a_shared_token,
    a_bound_token_and_its_key_are_good_for_one_worker,
    a_name_goes_to_its_last_host_until_there_is_new_user_data,
    an_invitation_binds_one_trusted_key,
    the_token_of_a_vm_admits_one_key_under_one_name_and_ends_with_its_cluster,
    a_database_of_format_1_opens_whole,
);
