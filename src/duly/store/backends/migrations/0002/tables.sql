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

CREATE TABLE duly_declared_conditions (
    app $name NOT NULL,
    process $name NOT NULL,
    subject $name NOT NULL, -- `job/NAME` or `limit/NAME`
    spec TEXT NOT NULL,
    PRIMARY KEY (app, process, subject)
) $without_rowid;

CREATE TABLE duly_apps (
    app $name PRIMARY KEY,
    conditions TEXT NOT NULL DEFAULT '{}', -- JSON: by subject, the spec that is in force
    seen_conditions TEXT NOT NULL DEFAULT '{}' -- JSON: by subject, the specs in the order of their first deploys
);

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
    began DOUBLE PRECISION NOT NULL DEFAULT 0, -- it had no ticks before then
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

-- Notes to the gatekeeper, each about a run, a bucket or a job.
CREATE TABLE duly_notes (
    id $id,
    due DOUBLE PRECISION NOT NULL,
    run_id BIGINT,
    app $name NOT NULL,
    bucket $name,
    job $name
);

-- The periods of the scheduled runs that are done. They outlive the runs.
CREATE TABLE duly_covered (
    id $id,
    schedule_id BIGINT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    at DOUBLE PRECISION NOT NULL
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
    log TEXT, -- JSON: the attempts that left an error or output
    -- Most runs have none of the rest.
    result TEXT,
    progress TEXT,
    reason TEXT, -- why it waits for other jobs, or why duly cancelled it
    parent_id BIGINT,
    parent_token BIGINT, -- the parent's claim, until the parent has succeeded under it
    key_suffix TEXT, -- a child's part of `tick.key`
    buckets TEXT, -- of its limits that have `by`, one on each line
    bucket $name, -- the one of those in whose line it waits
    awaited_from DOUBLE PRECISION, -- the start of the first span that another job has yet to cover
    skips_wait BOOLEAN, -- an operator has retried it, so it does not wait for other jobs
    debounce_key $name,
    latest_start DOUBLE PRECISION, -- later calls with that key do not delay it beyond this
    newest_call BIGINT -- the id of the call whose arguments it has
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
    bucket $name, -- the line that let it in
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
    kept_for DOUBLE PRECISION, -- or only so many seconds after it has succeeded
    PRIMARY KEY (app, job, unique_key)
) $without_rowid;

-- For each `debounce` key, the run that was last let go.
CREATE TABLE duly_debounced (
    app $name NOT NULL,
    job $name NOT NULL,
    debounce_key $name NOT NULL,
    run_id BIGINT NOT NULL,
    PRIMARY KEY (app, job, debounce_key)
) $without_rowid;

-- The ids of debounced calls that were merged into another run.
CREATE TABLE duly_merged (
    id $key PRIMARY KEY,
    run_id BIGINT NOT NULL
);

-- A run that waits for another to be done: one that it comes `after`, or its child.
CREATE TABLE duly_waits (
    run_id BIGINT NOT NULL,
    awaited_id BIGINT NOT NULL,
    problem_id BIGINT, -- the failed or cancelled run that keeps the awaited one from being done
    problem_is_cancelled BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (run_id, awaited_id)
) $without_rowid;

CREATE TABLE duly_rates (
    app $name NOT NULL,
    bucket $name NOT NULL,
    used_until DOUBLE PRECISION NOT NULL, -- each start moves this on by the rate's interval
    PRIMARY KEY (app, bucket)
) $without_rowid;

-- The progress and output of attempts that are under way.
CREATE TABLE duly_live (
    run_id $key PRIMARY KEY,
    token BIGINT NOT NULL,
    progress TEXT,
    output TEXT
);
