//! Moves a state folder's database into PostgreSQL.

use std::path::Path;

use sqlx::{AssertSqlSafe, Row};
use windlass_shared::digest::Digest;

use self::Column::{Number, Sealed, Text};
use super::{Backend, Database, Keeping, Store, connect};
use crate::{bootstrap::Binaries, error::Error};

#[derive(Clone, Copy)]
pub(super) enum Column {
    Text,
    Number,
    Sealed,
}

/// Each with all its columns, and after those that it refers to.
pub(super) const TABLES: &[(&str, &[Column])] = &[
    ("authority", &[Number, Text, Sealed, Text, Sealed, Text]),
    ("epoch", &[Number]),
    ("clusters", &[Text, Number, Sealed]),
    ("ledgers", &[Text, Sealed]),
    ("invitations", &[Text, Number, Text, Text]),
    ("tokens", &[Text, Sealed, Number, Number, Text, Text, Text]),
    ("hosts", &[Text, Text, Text, Text, Text]),
    ("api_tokens", &[Text, Text, Text, Text, Number, Number, Number]),
    ("audit", &[Text, Text]),
    ("operations", &[Text, Text, Text, Number, Text, Number, Number, Text, Number, Number, Sealed, Sealed]),
    ("events", &[Text, Number, Number, Text]),
    ("turns", &[Text, Text]),
];

/// The folder keeps its data, and refuses all further use. Gives the number of clusters.
pub async fn move_state(folder: &Path, database: &Database) -> Result<usize, Error> {
    let refusal = |why: String| Err(Error::Setting(why));
    if !folder.join(connect::FILE).exists() {
        return refusal(format!("{} has no state to move", folder.display()));
    }
    let (source, target) = (Store::open_folder(folder).await?, Store::open(folder, Some(database)).await?);
    if matches!(&*source.backend, Backend::Folder { in_use } if in_use.try_lock().is_err()) {
        return refusal(format!("another windlass is using {}; stop it first", folder.display()));
    }
    if let Some(place) = source.mark("moved").await?.filter(|place| *place != database.to_string()) {
        return refusal(format!("the state has moved to {place}"));
    }
    let mark = |name: &str| {
        let upsert = sqlx::query("INSERT INTO marks VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2");
        source.change([upsert.bind(name).bind(database.to_string())])
    };
    let own_ca = source.authority().await?.certificate;
    match sqlx::query_scalar::<_, String>("SELECT certificate FROM authority").fetch_optional(&target.pool).await? {
        Some(its_ca) if its_ca == own_ca && source.mark("moving").await?.is_some() => {}
        Some(_) => return refusal(format!("{database} has a state already; use an empty database")),
        None => {
            share_agents(folder, &target).await?;
            // First, so that no crash leaves two states in use.
            mark("moving").await?;
            copy(&source, &target).await?;
        }
    }
    mark("moved").await?;
    Ok(target.clusters().await?.len())
}

async fn share_agents(folder: &Path, target: &Store) -> Result<(), Error> {
    for file in std::fs::read_dir(Binaries::folder_in(folder)).into_iter().flatten().flatten() {
        if let Some(sha256) = file.file_name().to_str().and_then(Digest::from_hex) {
            target.share_blob(&sha256, &file.path(), Keeping::ForEver).await?;
        }
    }
    Ok(())
}

async fn copy(source: &Store, target: &Store) -> Result<(), Error> {
    let mut transaction = target.begin().await?;
    sqlx::query("DELETE FROM epoch").execute(&mut *transaction).await?;
    for (table, columns) in TABLES {
        let places: Vec<_> = (1..=columns.len()).map(|number| format!("${number}")).collect();
        let sql = format!("INSERT INTO {table} VALUES ({})", places.join(", "));
        for row in sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch_all(&source.pool).await? {
            let key = row.try_get::<String, _>(0).or_else(|_| row.try_get::<i64, _>(0).map(|id| id.to_string()))?;
            let mut insert = sqlx::query(AssertSqlSafe(sql.clone()));
            for (index, column) in columns.iter().enumerate() {
                let text = || row.try_get::<Option<String>, _>(index);
                insert = match column {
                    Text => insert.bind(text()?),
                    Number => insert.bind(row.try_get::<Option<i64>, _>(index)?),
                    Sealed => insert.bind(text()?.map(|text| target.seal(table, &key, &text))),
                };
            }
            insert.execute(&mut *transaction).await?;
        }
    }
    Ok(transaction.commit().await?)
}
