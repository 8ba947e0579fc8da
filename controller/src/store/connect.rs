//! Opening either database, and bringing it up to date.

use std::{
    fmt,
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{
    AnyConnection, AnyPool, ConnectOptions, SqlSafeStr,
    any::{AnyConnectOptions, AnyPoolOptions},
    migrate::{Migration, MigrationType, Migrator},
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;
use windlass_shared::secret::Secret;

use super::{Backend, Leases, LockName, Seal, Store};
use crate::error::Error;

const MIGRATIONS: &[(&str, &str)] = &[
    ("initial", include_str!("../../migrations/0001_initial.sql")),
    ("dial in", include_str!("../../migrations/0002_dial_in.sql")),
    ("pools", include_str!("../../migrations/0003_pools.sql")),
    ("CA rotation", include_str!("../../migrations/0004_ca_rotation.sql")),
    ("service", include_str!("../../migrations/0005_service.sql")),
];
pub(super) const FILE: &str = "windlass.db";
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A thousand enrolments may be in the queue.
const QUEUE_LIMIT: Duration = Duration::from_secs(120);
const POSTGRES_CONNECTIONS: u32 = 8;
const SQLITE_SETTING: &str = "PRAGMA busy_timeout = 30000";
/// A controller that freezes inside a transaction loses its row locks before its leases run out.
const POSTGRES_SETTING: &str = "SET idle_in_transaction_session_timeout = '10s'";

/// PostgreSQL, and the key that seals the secrets in it.
pub struct Database {
    url: Url,
    place: String,
    seal: Seal,
}

impl Database {
    /// No error quotes the URL, which may have a password.
    pub fn new(url: &Secret, key: &Secret) -> Result<Self, Error> {
        let form = "write it as postgres://USER:PASSWORD@HOST/NAME, and percent-encode the password";
        let wrong =
            |cause: &dyn fmt::Display| Error::Setting(format!("the database's URL is wrong: {cause}\nhint: {form}"));
        let mut url = Url::parse(url.expose().trim()).map_err(|error| wrong(&error))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(wrong(&"it is not PostgreSQL's"));
        }
        let options = PgConnectOptions::from_url(&url).map_err(|error| wrong(&error))?;
        let (host, name) = (options.get_host(), options.get_database().unwrap_or(options.get_username()));
        let is_local = options.get_socket().is_some() || host.starts_with('/') || crate::link::is_loopback(host);
        // The default takes any certificate, or none, and whoever can write the database can give orders.
        if !is_local && matches!(options.get_ssl_mode(), PgSslMode::Prefer) {
            url.query_pairs_mut().append_pair("sslmode", "verify-full");
        }
        Ok(Self { place: format!("{host}:{}/{name}", options.get_port()), url, seal: Seal::new(key)? })
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}

impl Store {
    /// With a database, the folder only has copies of files.
    pub async fn open(folder: &Path, database: Option<&Database>) -> Result<Self, Error> {
        if let Some(database) = database {
            return Self::open_postgres(folder, database).await;
        }
        let store = Self::open_folder(folder).await?;
        let Some(place) = store.mark("moving").await? else { return Ok(store) };
        let (verb, hint) = match store.mark("moved").await? {
            Some(_) => ("has moved", "set WINDLASS_DATABASE"),
            None => ("is half moved", "run `windlass move-state` again, with that database or another"),
        };
        Err(Error::Setting(format!("the state in {} {verb} to {place}\nhint: {hint}", folder.display())))
    }

    /// With the permissions that keys need.
    pub fn make_folder(folder: &Path) -> Result<(), Error> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder.join("locks"));
        made.map_err(|source| Error::State { path: folder.to_owned(), source })
    }

    pub(super) async fn open_folder(folder: &Path) -> Result<Self, Error> {
        Self::make_folder(folder)?;
        let path = folder.join(FILE);
        let prepare = || {
            let in_use = File::options().create(true).append(true).open(folder.join("locks/.in-use"))?;
            in_use.lock_shared()?;
            // It holds keys, and SQLite would make it readable by all.
            OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
            io::Result::Ok((in_use, std::path::absolute(&path)?))
        };
        let (in_use, path) = prepare().map_err(|source| Error::State { path: path.clone(), source })?;
        let url = format!("sqlite:{}", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC));
        // One connection queues this process's writers fairly, where SQLite would have them poll.
        let pool = pool(url.parse()?, 1, QUEUE_LIMIT, SQLITE_SETTING);
        let store = Self::new(pool, folder, Backend::Folder { in_use });
        // sqlx does not lock SQLite, and two first commands may start together.
        let _alone = store.lock(LockName::Migrations, || {}).await?;
        migrate(&mut *store.pool.acquire().await?).await?;
        Ok(store)
    }

    async fn open_postgres(folder: &Path, database: &Database) -> Result<Self, Error> {
        Self::make_folder(folder)?;
        let options = AnyConnectOptions::from_url(&database.url)?;
        let pool = |connections| pool(options.clone(), connections, QUEUE_LIMIT, POSTGRES_SETTING);
        let backend =
            Backend::Postgres { seal: Box::new(database.seal.clone()), leases: Leases::renewed_through(pool(2)) };
        let store = Self::new(pool(POSTGRES_CONNECTIONS), folder, backend);
        // A pool would try again until its time is up, and then not say why.
        let first = tokio::time::timeout(CONNECT_LIMIT, options.connect()).await;
        let first = first.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
        migrate(&mut first.map_err(|source| Error::NoDatabase { place: database.to_string(), source })?).await?;
        let first_seal = sqlx::query("INSERT INTO marks (name, value) VALUES ('seal', $1) ON CONFLICT DO NOTHING");
        store.change([first_seal.bind(store.seal("marks", "seal", ""))]).await?;
        let wrong = |_| Error::Setting(format!("the seal key is not the one that {database} was sealed with"));
        store.unseal("marks", "seal", store.mark("seal").await?.unwrap_or_default()).map_err(wrong)?;
        Ok(store)
    }

    fn new(pool: AnyPool, folder: &Path, backend: Backend) -> Self {
        Self { pool, folder: folder.to_owned(), backend: Arc::new(backend), held: Vec::new() }
    }

    pub(super) async fn mark(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(sqlx::query_scalar("SELECT value FROM marks WHERE name = $1").bind(name).fetch_optional(&self.pool).await?)
    }
}

fn pool(options: AnyConnectOptions, connections: u32, patience: Duration, setting: &'static str) -> AnyPool {
    sqlx::any::install_default_drivers();
    AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(patience)
        .acquire_slow_threshold(patience)
        .after_connect(move |connection, _| {
            Box::pin(async move { sqlx::query(setting).execute(connection).await.map(drop) })
        })
        .connect_lazy_with(options.disable_statement_logging())
}

async fn migrate(connection: &mut AnyConnection) -> Result<(), Error> {
    // The migrator's lock has no end, so a controller that froze with it would keep all others from starting.
    let latest = sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(&mut *connection).await;
    if latest.ok() == Some(MIGRATIONS.len() as i64) {
        return Ok(());
    }
    let migrations = (1..).zip(MIGRATIONS).map(|(version, &(name, sql))| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    Ok(Migrator::with_migrations(migrations.collect()).run(connection).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn database(url: &str) -> Result<Database, Error> {
        Database::new(&Secret::new(url), &Secret::new("ab".repeat(32)))
    }

    #[test]
    fn another_machine_must_prove_itself_unless_the_url_says_otherwise() {
        for (url, verifies) in [
            ("postgres://u@db.example/w", true),
            ("POSTGRESQL://u@192.0.2.1/w\r\n", true),
            ("postgres://u@localhost/w?host=db.example", true),
            ("postgres://u@db.example/w?sslmode=disable", false),
            ("postgres://u@[::1]/w", false),
            ("postgres:///w?host=/run/postgresql", false),
        ] {
            let options = PgConnectOptions::from_url(&database(url).unwrap().url).unwrap();
            assert_eq!(matches!(options.get_ssl_mode(), PgSslMode::VerifyFull), verifies, "{url}");
        }
    }

    #[test]
    fn the_password_is_never_shown() {
        assert_eq!(database("postgres://u:hunter2@db.example/w").unwrap().to_string(), "db.example:5432/w");
        for url in ["mysql://u:hunter2@db/w", "postgres://u:hunter2#@db/w", "u:hunter2@db"] {
            assert!(!database(url).err().unwrap().to_string().contains("hunter2"), "{url}");
        }
    }
}
