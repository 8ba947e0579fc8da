-- Times are milliseconds since 1970. Ids sort by the time at which they were made.

-- `seal`: a known text under the seal key. `moving`, and then `moved`: where this state goes.
CREATE TABLE marks (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- `hash` is the SHA-256 of the token, which is random.
CREATE TABLE api_tokens (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    revoked BIGINT
);

-- `entry` is the JSON of an AuditEntry.
CREATE TABLE audit (
    id TEXT PRIMARY KEY,
    entry TEXT NOT NULL
);

-- `task` is the request, for as long as another controller may take it over.
CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    cluster TEXT,
    dry_run BIGINT NOT NULL,
    actor TEXT NOT NULL,
    started BIGINT NOT NULL,
    touched BIGINT NOT NULL,
    state TEXT NOT NULL,
    cancelled BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    task TEXT,
    outcome TEXT
);
CREATE INDEX operations_by_state ON operations (state);

-- `lines` holds the events from number `first` to before `next`.
CREATE TABLE events (
    operation TEXT NOT NULL REFERENCES operations (id) ON DELETE CASCADE,
    first BIGINT NOT NULL,
    next BIGINT NOT NULL,
    lines TEXT NOT NULL,
    PRIMARY KEY (operation, next)
);

-- The operation that has last held each cluster.
CREATE TABLE turns (
    cluster TEXT PRIMARY KEY,
    operation TEXT NOT NULL
);

-- The rest is used only in PostgreSQL. A state folder has file locks and files instead.

CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    expires BIGINT NOT NULL
);

-- `parts` is set once all are there. An agent has no `expires`.
CREATE TABLE blobs (
    sha256 TEXT PRIMARY KEY,
    parts BIGINT,
    expires BIGINT
);
CREATE TABLE blob_parts (
    sha256 TEXT NOT NULL REFERENCES blobs (sha256) ON DELETE CASCADE,
    part BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (sha256, part)
);
