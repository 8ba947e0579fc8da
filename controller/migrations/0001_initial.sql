-- The CA that agents trust. There is one row.
CREATE TABLE authority (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    certificate TEXT NOT NULL,
    key TEXT NOT NULL
);

-- The last epoch that was handed out. There is one row.
CREATE TABLE epoch (value BIGINT NOT NULL);
INSERT INTO epoch (value) VALUES (0);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    secret TEXT NOT NULL,
    expires BIGINT NOT NULL,
    uses_left BIGINT NOT NULL
);

-- Enrolled agents. They outlive clusters.
CREATE TABLE hosts (
    key TEXT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE
);

-- `record` is the JSON of a ClusterRecord; `epoch` is that of its last writer.
CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    epoch BIGINT NOT NULL,
    record TEXT NOT NULL
);
