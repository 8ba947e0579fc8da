//! What several controllers on one state rely on.

use std::assert_matches;

use windlass_shared::{digest::Digest, name::Name, pki::YEAR, spec, supply::Cache, wire::Epoch};

use super::{Kind, State, on_both};
use crate::{
    error::Error,
    pools::Ledger,
    record::ClusterRecord,
    render,
    store::{Keeping, LockName, Rotation, Store, move_state, moving::TABLES},
};

fn record() -> ClusterRecord {
    let spec = spec::parse(spec::TEMPLATE).unwrap();
    ClusterRecord::new(spec.clone(), render::new_authorities(&spec).unwrap())
}

fn demo() -> Name {
    "demo".parse().unwrap()
}

async fn a_lock_has_one_holder_at_a_time(kind: Kind) {
    let (state, demo) = (State::new(kind), demo());
    let (one, other) = (state.open().await, state.open().await);

    let held = one.lock(LockName::Cluster(&demo), || panic!("it is free")).await.unwrap();

    assert!(other.try_lock(LockName::Cluster(&demo)).await.unwrap().is_none());
    assert!(other.try_lock(LockName::Operation(&demo)).await.unwrap().is_some());
    held.release().await;
    assert!(other.try_lock(LockName::Cluster(&demo)).await.unwrap().is_some());
}

async fn an_older_epoch_writes_no_record(kind: Kind) {
    let (state, record) = (State::new(kind), record());
    let store = state.open().await;
    let (older, newer) = (store.next_epoch(Epoch(0)).await.unwrap(), store.next_epoch(Epoch(7)).await.unwrap());
    store.save(&record, newer).await.unwrap();

    assert_matches!(store.save(&record, older).await, Err(Error::Superseded(_)));
    assert_matches!(store.remove_cluster(&demo(), older).await, Err(Error::Superseded(_)));
    assert_eq!((newer, store.clusters().await.unwrap()), (Epoch(8), vec![record]));
}

async fn the_ca_is_replaced_in_stages(kind: Kind) {
    let state = State::new(kind);
    let store = state.open().await;
    let old = store.authority().await.unwrap();

    for stage in [Rotation::None, Rotation::Announced, Rotation::Switched] {
        assert_eq!(store.trusted().await.unwrap().1, stage);
        store.advance_rotation(stage).await.unwrap();
    }

    let new = store.authority().await.unwrap();
    assert!(new.key != old.key && new.key.public_key().is_ok());
    assert_eq!(store.trusted().await.unwrap(), (new.certificate, Rotation::None));
}

async fn a_state_of_a_newer_windlass_is_refused(kind: Kind) {
    let state = State::new(kind);
    let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                 SELECT 999, description, success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    state.open().await.change([sqlx::query(newer)]).await.unwrap();

    assert_matches!(Store::open(state.folder.path(), state.database().as_ref()).await.err(), Some(Error::Migration(_)));
}

on_both!(
    a_lock_has_one_holder_at_a_time,
    an_older_epoch_writes_no_record,
    the_ca_is_replaced_in_stages,
    a_state_of_a_newer_windlass_is_refused,
);

#[tokio::test]
async fn a_holder_whose_lease_has_passed_to_another_writes_nothing() {
    let (state, demo, record) = (State::new(Kind::Postgres), demo(), record());
    let store = state.open().await;
    let lock = store.lock(LockName::Cluster(&demo), || {}).await.unwrap();
    let old = store.under(&lock);
    old.save(&record, Epoch(1)).await.unwrap();

    let _new = loop {
        store.change([sqlx::query("UPDATE leases SET expires = 0")]).await.unwrap();
        if let Some(lock) = store.try_lock(LockName::Cluster(&demo)).await.unwrap() {
            break lock;
        }
    };

    assert_matches!(old.next_epoch(Epoch(9)).await, Err(Error::LeaseLost));
    assert_matches!(old.save(&record, Epoch(9)).await, Err(Error::LeaseLost));
    assert_matches!(old.save_ledger(&demo, &Ledger::default()).await, Err(Error::LeaseLost));
    assert_matches!(old.remove_cluster(&demo, Epoch(9)).await, Err(Error::LeaseLost));
    lock.release().await;
    assert!(store.try_lock(LockName::Cluster(&demo)).await.unwrap().is_none());
}

#[tokio::test]
async fn a_file_that_one_controller_was_sent_reaches_another_until_it_is_dropped() {
    let state = State::new(Kind::Postgres);
    let (store, content) = (state.open().await, b"0123456".repeat(700_000));
    let [here, there] = ["here", "there"].map(|name| Cache::new(state.folder.path().join(name)));
    let sha256 = here.add(content.clone().into()).await.unwrap();
    assert!(!store.has_blob(&sha256, &here).await.unwrap());

    store.share_blob(&sha256, &here.path(&sha256).unwrap(), Keeping::WhileUsed).await.unwrap();
    store.fetch_blob(&sha256, &there).await.unwrap();

    assert_eq!(Digest::of_bytes(&std::fs::read(there.path(&sha256).unwrap()).unwrap()), sha256);
    store.drop_blob(&sha256, &there).await.unwrap();
    assert!(!store.has_blob(&sha256, &here).await.unwrap());
}

#[tokio::test]
async fn a_move_is_made_once_into_an_empty_database_and_needs_its_key_afterwards() {
    let (state, record) = (State::new(Kind::Postgres), record());
    let (folder, database) = (state.folder.path(), state.database().unwrap());
    let refusal = |error: Option<Error>| error.unwrap().to_string();
    let source = Store::open(folder, None).await.unwrap();
    source.save(&record, Epoch(1)).await.unwrap();
    source.save_ledger(&demo(), &Ledger { serials: [(demo(), 3)].into(), ..Ledger::default() }).await.unwrap();
    let token = source.vm_token(&demo(), &demo(), YEAR).await.unwrap();
    assert!(refusal(move_state(folder, &database).await.err()).contains("another windlass is using"));
    drop(source);

    for _ in 0..2 {
        assert_eq!(move_state(folder, &database).await.unwrap(), 1);
    }

    let target = state.open().await;
    assert_eq!(target.clusters().await.unwrap(), [record]);
    assert_eq!(target.ledger(&demo()).await.unwrap().serials[&demo()], 3);
    assert_eq!(target.vm_token(&demo(), &demo(), YEAR).await.unwrap().text(), token.text());
    assert!(refusal(Store::open(folder, None).await.err()).contains("has moved"));
    assert!(
        refusal(Store::open(folder, state.database_with(&"ac".repeat(32)).as_ref()).await.err()).contains("seal key")
    );
    let other = State::new(Kind::Sqlite);
    other.open().await;
    assert!(refusal(move_state(other.folder.path(), &database).await.err()).contains("has a state already"));
    other.open().await;
}

#[tokio::test]
async fn a_move_knows_every_table_and_column() {
    let state = State::new(Kind::Sqlite);
    let store = state.open().await;
    let tables = sqlx::query_as::<_, (String, i64)>(
        "SELECT name, (SELECT COUNT(*) FROM pragma_table_info(tables.name)) FROM sqlite_schema AS tables WHERE type = 'table'
         AND name NOT IN ('_sqlx_migrations', 'marks', 'leases', 'blobs', 'blob_parts') ORDER BY name",
    );
    let mut known: Vec<_> = TABLES.iter().map(|(name, columns)| (name.to_string(), columns.len() as i64)).collect();
    known.sort();
    assert_eq!(tables.fetch_all(&store.pool).await.unwrap(), known);
}
