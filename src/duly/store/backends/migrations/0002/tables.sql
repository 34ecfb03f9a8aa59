-- Times are seconds since the Unix epoch. A statement ends with a semicolon at the end of a line.
-- The words with a dollar sign are types and options that each back end fills in.

CREATE TABLE duly_schema (
    identity TEXT PRIMARY KEY, -- random: it tells these tables from any others
    version INTEGER NOT NULL
);

CREATE TABLE duly_processes (
    id $name PRIMARY KEY,
    app $name NOT NULL,
    host TEXT NOT NULL,
    pid BIGINT NOT NULL,
    concurrency INTEGER NOT NULL,
    queues TEXT, -- JSON, or NULL for all of them
    started DOUBLE PRECISION NOT NULL,
    seen DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    last_claim DOUBLE PRECISION NOT NULL, -- when it last claimed a run
    leaving BOOLEAN NOT NULL DEFAULT FALSE, -- it has begun a clean stop
    times_found_lapsed INTEGER NOT NULL DEFAULT 0,
    found_lapsed_at DOUBLE PRECISION,
    lost_at DOUBLE PRECISION -- from then on its runs may be taken over
);

CREATE TABLE duly_declarations (
    process $name NOT NULL,
    job $name NOT NULL,
    spec $name NOT NULL,
    most_slots INTEGER, -- the job's `limit` in that process
    PRIMARY KEY (process, job)
) $without_rowid;

-- The versions of an app whose jobs change together, as a crontab's lines do.
CREATE TABLE duly_versions (
    app $name NOT NULL,
    digest $name NOT NULL,
    number BIGINT NOT NULL, -- the order of their first deploys
    content TEXT, -- JSON, and only for the version in force
    in_force_since DOUBLE PRECISION,
    PRIMARY KEY (app, digest)
);

CREATE TABLE duly_process_versions (
    process $name PRIMARY KEY,
    app $name NOT NULL,
    digest $name NOT NULL,
    is_active BOOLEAN NOT NULL -- its version is in force, and it has declared the jobs
);

-- A row for each job, even one with no schedule (spec is then empty), and for each stored schedule.
CREATE TABLE duly_schedules (
    id $id,
    cursor_at DOUBLE PRECISION NOT NULL, -- this and the next four are a Position
    since DOUBLE PRECISION,
    backlog TEXT,
    covered TEXT,
    blocked TEXT,
    wake DOUBLE PRECISION, -- when the ticker next has to look at this row
    turn_run_id BIGINT, -- the run that took the turn last; the turn is free once that run has ended
    has_waiting BOOLEAN NOT NULL DEFAULT FALSE, -- some of its runs may be waiting for their turn
    paused_at DOUBLE PRECISION,
    removed BOOLEAN NOT NULL DEFAULT FALSE,
    broken TEXT,
    stored BOOLEAN NOT NULL,
    app $name NOT NULL,
    name $name NOT NULL,
    job $name NOT NULL,
    spec $name NOT NULL,
    seen_specs TEXT, -- JSON: a job's definitions, in the order of their first deploys
    kwargs TEXT,
    kwargs_size INTEGER GENERATED ALWAYS AS (COALESCE(length(kwargs), 0)) STORED
);

-- Notes to the ticker that a schedule's turn may be free. Adding one never waits for a lock.
CREATE TABLE duly_wakeups (
    id $id,
    app $name NOT NULL,
    schedule_id BIGINT NOT NULL
);

-- Every run. A claim does not write here, and the end of a run that succeeds changes no index.
CREATE TABLE duly_runs (
    id $id,
    schedule_id BIGINT,
    tick_at DOUBLE PRECISION NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    ticks BIGINT NOT NULL,
    to_next DOUBLE PRECISION,
    created DOUBLE PRECISION NOT NULL,
    due DOUBLE PRECISION NOT NULL,
    start_by DOUBLE PRECISION,
    started DOUBLE PRECISION, -- this and the next two are of the last attempt that has ended
    token BIGINT,
    process $name,
    finished DOUBLE PRECISION,
    suspect_group BIGINT NOT NULL DEFAULT 0,
    priority INTEGER NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    attempts_before_retry INTEGER NOT NULL DEFAULT 0, -- those made before an operator retried it
    losses INTEGER NOT NULL DEFAULT 0, -- how many times in a row its process has died
    takes_turn BOOLEAN NOT NULL DEFAULT FALSE, -- it must not overlap its schedule's other runs
    wakes_schedule BOOLEAN NOT NULL DEFAULT FALSE, -- its schedule waits for it to end
    claim_is_locked BOOLEAN NOT NULL DEFAULT FALSE, -- an open transaction keeps its attempt from ending
    state TEXT NOT NULL,
    indexed_state $name GENERATED ALWAYS AS
        (CASE WHEN state NOT IN ('queued', 'succeeded') THEN state END) STORED,
    app $name NOT NULL,
    job $name NOT NULL,
    name $name NOT NULL,
    queue $name NOT NULL,
    origin TEXT NOT NULL,
    zone TEXT,
    unique_key $name,
    kwargs TEXT,
    meta TEXT,
    log TEXT -- JSON: the attempts that left an error or output
);

-- The runs that wait only for their due time and a slot. The first five columns are the lane.
CREATE TABLE duly_queue (
    app $name NOT NULL,
    job $name NOT NULL,
    queue $name NOT NULL,
    priority INTEGER NOT NULL,
    suspect_group BIGINT NOT NULL,
    due DOUBLE PRECISION NOT NULL,
    run_id BIGINT NOT NULL,
    PRIMARY KEY (app, job, queue, priority, suspect_group, due, run_id)
) $without_rowid;

-- The runs that a process has taken from the queue. This state is in force, not the one in duly_runs.
CREATE TABLE duly_claims (
    run_id $key PRIMARY KEY,
    token BIGINT NOT NULL, -- a result with another token is refused
    started DOUBLE PRECISION NOT NULL,
    completed DOUBLE PRECISION,
    state TEXT NOT NULL,
    app $name NOT NULL,
    job $name NOT NULL,
    process $name NOT NULL
);

-- The run that last took each `unique` value. The value is free once that run has ended.
CREATE TABLE duly_unique (
    app $name NOT NULL,
    job $name NOT NULL,
    unique_key $name NOT NULL,
    run_id BIGINT NOT NULL,
    PRIMARY KEY (app, job, unique_key)
) $without_rowid;
