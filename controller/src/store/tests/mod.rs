//! Each test runs on SQLite, and on a PostgreSQL of its own.

mod hosts;
mod sharing;

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;
use windlass_shared::secret::Secret;

use super::{Database, Store};

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Sqlite,
    Postgres,
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        on_both!(@on sqlite Sqlite $($test)*);
        on_both!(@on postgres Postgres $($test)*);
    };
    (@on $module:ident $kind:ident $($test:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::Kind::$kind).await
            }
        )*}
    };
}
pub(crate) use on_both;

pub struct State {
    pub folder: TempDir,
    postgres: Option<Postgres>,
}

impl State {
    pub fn new(kind: Kind) -> Self {
        let folder = tempfile::Builder::new().prefix("a ?#%é").tempdir().unwrap();
        Self { folder, postgres: (kind == Kind::Postgres).then(Postgres::start) }
    }

    pub fn database(&self) -> Option<Database> {
        self.database_with(&"ab".repeat(32))
    }

    pub fn database_with(&self, key: &str) -> Option<Database> {
        let url = format!("postgres://windlass@localhost/postgres?host={}", self.postgres.as_ref()?.0.path().display());
        Some(Database::new(&Secret::new(url), &Secret::new(key)).unwrap())
    }

    pub async fn open(&self) -> Store {
        Store::open(self.folder.path(), self.database().as_ref()).await.unwrap()
    }
}

/// Debian's, with only a socket in its folder.
struct Postgres(TempDir);

impl Postgres {
    fn start() -> Self {
        let server = Self(TempDir::new_in("/tmp").unwrap());
        fs::set_permissions(server.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        server.control(&["initdb", "-o", "--no-sync --username=windlass --auth=trust --no-locale --encoding=UTF8"]);
        let options =
            format!("-c listen_addresses= -c fsync=off -c shared_buffers=8MB -k {}", server.0.path().display());
        server.control(&["start", "--log=log", "-o", &options]);
        server
    }

    fn control(&self, arguments: &[&str]) {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("scripts/setup installs PostgreSQL");
        let programs = versions.map(|version| version.unwrap().path().join("bin/pg_ctl"));
        let mut command = Command::new(programs.filter(|it: &PathBuf| it.exists()).max().unwrap());
        // It refuses to run as root.
        if self.0.path().metadata().unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        let ended = command.current_dir(self.0.path()).args(["--pgdata=data", "--silent"]).args(arguments).status();
        assert!(ended.unwrap().success(), "pg_ctl {arguments:?}");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.control(&["stop", "--mode=immediate"]);
    }
}

impl Store {
    /// `z1` is the one that has ended last.
    pub async fn add_ended_dry_runs(&self, count: i64) {
        let insert = sqlx::query(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1) INSERT INTO operations
             SELECT 'z' || n, 'apply', NULL, 1, '', $2, $2 - n, 'succeeded', 0, 1, NULL, NULL FROM numbers",
        );
        self.change([insert.bind(count).bind(super::now())]).await.unwrap();
    }
}
