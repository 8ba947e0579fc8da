//! Operations and their events, so that any controller can tell of one, cancel it, or take it over.

use std::{cmp::Ordering, time::Duration};

use jiff::Timestamp;
use windlass_shared::name::Name;

use super::{Statement, Store, audit, now, read, time};
use crate::{
    error::Error,
    history::{AuditEntry, Operation, OperationState},
};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const DRY_RUNS_KEPT_FOR: Duration = Duration::from_secs(3600);
const MAX_KEPT: i64 = 1000;
const BATCHES_AT_ONCE: i64 = 64;

/// Events that follow one another.
#[derive(Default)]
pub struct Batch {
    pub first: usize,
    /// Each ends with a line break.
    pub lines: Vec<String>,
}

/// What follows some event.
#[derive(Debug, PartialEq)]
pub enum News {
    Lines(Vec<String>),
    NoneYet,
    /// The last event.
    Outcome(String),
    NoMore,
}

/// What is known of a running operation whose controller may be gone.
pub struct Leftover {
    pub task: Option<String>,
    pub is_cancelled: bool,
    /// How many controllers have run it.
    pub attempts: i64,
    pub last_heard: Timestamp,
    pub events: usize,
}

type Row = (String, String, Option<String>, i64, String, i64, i64, String);

macro_rules! select {
    ($rest:literal) => {
        sqlx::query_as(concat!(
            "SELECT id, kind, cluster, dry_run, actor, started, touched, state FROM operations ",
            $rest
        ))
    };
}

fn operation((id, kind, cluster, dry_run, actor, started, touched, state): Row) -> Result<Operation, Error> {
    let (id, kind, cluster, state) = (read(id)?, read(kind)?, cluster.map(read).transpose()?, read(state)?);
    let ended = (state != OperationState::Running).then(|| time(touched));
    Ok(Operation { id, kind, cluster, dry_run: dry_run != 0, actor, started: time(started), ended, state })
}

/// A batch whose commit seemed to fail is sent again, with later events added.
fn append(id: &Name, batch: &Batch) -> [Statement<'static>; 2] {
    let (first, next) = (batch.first as i64, (batch.first + batch.lines.len()) as i64);
    let insert = sqlx::query("INSERT INTO events VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
    [
        sqlx::query("UPDATE operations SET touched = $2 WHERE id = $1").bind(id.as_str()).bind(now()),
        insert.bind(id.as_str()).bind(first).bind(next).bind(batch.lines.concat()),
    ]
}

impl Store {
    /// With a `task`, another controller may take it over.
    pub async fn begin_operation(
        &self,
        it: &Operation,
        task: Option<&str>,
        entry: Option<&AuditEntry>,
    ) -> Result<(), Error> {
        let ago = |age: Duration| now() - age.as_millis() as i64;
        let prune = sqlx::query(
            "DELETE FROM operations WHERE state <> 'running' AND (touched < $1 OR (dry_run = 1 AND touched < $2)
             OR id IN (SELECT id FROM (SELECT id, ROW_NUMBER() OVER (PARTITION BY dry_run ORDER BY touched DESC) AS place
             FROM operations) AS latest WHERE place > $3))",
        );
        let insert = sqlx::query(
            "INSERT INTO operations (id, kind, cluster, dry_run, actor, started, touched, state, cancelled, attempts, task)
             VALUES ($1, $2, $3, $4, $5, $6, $6, 'running', 0, 1, $7)",
        )
        .bind(it.id.as_str())
        .bind(it.kind.to_string())
        .bind(it.cluster.as_ref().map(Name::as_str))
        .bind(i64::from(it.dry_run))
        .bind(&it.actor)
        .bind(it.started.as_millisecond())
        .bind(task.map(|task| self.seal("operations", it.id.as_str(), task)));
        let prune = prune.bind(ago(KEPT_FOR)).bind(ago(DRY_RUNS_KEPT_FOR)).bind(MAX_KEPT);
        self.change([prune, insert].into_iter().chain(entry.map(audit::insert).transpose()?).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    pub async fn append_events(&self, id: &Name, batch: &Batch) -> Result<(), Error> {
        self.change(append(id, batch)).await.map(drop)
    }

    /// `outcome` is the last event.
    pub async fn end_operation(
        &self,
        id: &Name,
        batch: &Batch,
        (state, outcome): (OperationState, &str),
        entry: Option<&AuditEntry>,
    ) -> Result<(), Error> {
        let end = sqlx::query("UPDATE operations SET state = $2, outcome = $3, task = NULL WHERE id = $1");
        let end = end.bind(id.as_str()).bind(state.to_string()).bind(self.seal("operations", id.as_str(), outcome));
        let statements = append(id, batch).into_iter().chain([end]).chain(entry.map(audit::insert).transpose()?);
        self.change(statements.collect::<Vec<_>>()).await.map(drop)
    }

    pub async fn operation(&self, id: &Name) -> Result<Operation, Error> {
        let row = select!("WHERE id = $1").bind(id.as_str()).fetch_optional(&self.pool).await?;
        operation(row.ok_or_else(|| Error::NoSuchOperation(id.clone()))?)
    }

    /// The newest first, and no dry runs.
    pub async fn operations(&self, cluster: Option<&Name>, limit: u32) -> Result<Vec<Operation>, Error> {
        let query = select!("WHERE dry_run = 0 AND ($1 IS NULL OR cluster = $1) ORDER BY id DESC LIMIT $2");
        let rows = query.bind(cluster.map(Name::as_str)).bind(i64::from(limit)).fetch_all(&self.pool).await?;
        rows.into_iter().map(operation).collect()
    }

    pub async fn running_operations(&self) -> Result<Vec<Operation>, Error> {
        select!("WHERE state = 'running' ORDER BY id").fetch_all(&self.pool).await?.into_iter().map(operation).collect()
    }

    /// The running operations that go before this one. A rotation of the CA concerns all clusters, also new ones.
    pub async fn ahead_of(&self, it: &Operation) -> Result<Vec<Name>, Error> {
        let query = sqlx::query_scalar(
            "SELECT id FROM operations WHERE state = 'running' AND dry_run = 0 AND id < $1
             AND (cluster = $2 OR 'rotate-ca' IN (kind, $3))",
        );
        let query = query.bind(it.id.as_str()).bind(it.cluster.as_ref().map(Name::as_str)).bind(it.kind.to_string());
        query.fetch_all(&self.pool).await?.into_iter().map(read).collect()
    }

    pub async fn events(&self, id: &Name, from: usize) -> Result<News, Error> {
        // In one statement, so that no event before the outcome can be missed.
        let query = sqlx::query_as(
            "SELECT outcome, (SELECT COALESCE(MAX(next), 0) FROM events WHERE operation = $1) FROM operations WHERE id = $1",
        );
        let row: Option<(Option<String>, i64)> = query.bind(id.as_str()).fetch_optional(&self.pool).await?;
        let (outcome, count) = row.ok_or_else(|| Error::NoSuchOperation(id.clone()))?;
        match (from.cmp(&(count as usize)), outcome) {
            (Ordering::Less, _) => {}
            (_, None) => return Ok(News::NoneYet),
            (Ordering::Equal, Some(sealed)) => {
                return self.unseal("operations", id.as_str(), sealed).map(News::Outcome);
            }
            (Ordering::Greater, Some(_)) => return Ok(News::NoMore),
        }
        let query =
            sqlx::query_as("SELECT first, lines FROM events WHERE operation = $1 AND next > $2 ORDER BY next LIMIT $3");
        let batches: Vec<(i64, String)> =
            query.bind(id.as_str()).bind(from as i64).bind(BATCHES_AT_ONCE).fetch_all(&self.pool).await?;
        let mut lines = Vec::new();
        for (first, text) in batches {
            let known = (from + lines.len()).saturating_sub(first as usize);
            lines.extend(text.split_inclusive('\n').skip(known).map(str::to_owned));
        }
        Ok(News::Lines(lines))
    }

    pub async fn cancel_operation(&self, id: &Name, entry: &AuditEntry) -> Result<(), Error> {
        let update = sqlx::query("UPDATE operations SET cancelled = 1 WHERE id = $1").bind(id.as_str());
        self.change([update, audit::insert(entry)?]).await.map(drop)
    }

    pub async fn is_cancelled(&self, id: &Name) -> Result<bool, Error> {
        let query = sqlx::query("SELECT id FROM operations WHERE id = $1 AND cancelled = 1").bind(id.as_str());
        Ok(query.fetch_optional(&self.pool).await?.is_some())
    }

    /// Absent once it has ended.
    pub async fn leftover(&self, id: &Name) -> Result<Option<Leftover>, Error> {
        let query = sqlx::query_as(
            "SELECT task, cancelled, attempts, touched, (SELECT COALESCE(MAX(next), 0) FROM events WHERE operation = $1)
             FROM operations WHERE id = $1 AND state = 'running'",
        );
        let row: Option<(Option<String>, i64, i64, i64, i64)> =
            query.bind(id.as_str()).fetch_optional(&self.pool).await?;
        let Some((task, cancelled, attempts, touched, events)) = row else { return Ok(None) };
        let task = task.map(|sealed| self.unseal("operations", id.as_str(), sealed)).transpose()?;
        Ok(Some(Leftover {
            task,
            is_cancelled: cancelled != 0,
            attempts,
            last_heard: time(touched),
            events: events as usize,
        }))
    }

    pub async fn count_attempt(&self, id: &Name) -> Result<(), Error> {
        let update = sqlx::query("UPDATE operations SET attempts = attempts + 1 WHERE id = $1");
        self.change([update.bind(id.as_str())]).await.map(drop)
    }

    /// False for an operation that was taken over after a later one has had the cluster: its request may undo that one's.
    pub async fn take_turn(&self, cluster: &Name, id: &Name) -> Result<bool, Error> {
        let upsert = sqlx::query(
            "INSERT INTO turns (cluster, operation) VALUES ($1, $2) ON CONFLICT (cluster) DO UPDATE SET operation = $2
             WHERE turns.operation <= $2 OR EXISTS (SELECT 1 FROM operations WHERE id = $2 AND attempts = 1)",
        );
        Ok(self.change([upsert.bind(cluster.as_str()).bind(id.as_str())]).await? == 1)
    }
}
