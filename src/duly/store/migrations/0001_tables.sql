-- Times are seconds since the Unix epoch. Statements end with a semicolon at the end of a line.

CREATE TABLE duly_processes (
    id {name} PRIMARY KEY,
    app {name} NOT NULL,
    host TEXT NOT NULL,
    pid BIGINT NOT NULL,
    concurrency INTEGER NOT NULL,
    queues TEXT, -- JSON, or NULL for all
    started {time} NOT NULL,
    seen {time} NOT NULL,
    expires {time} NOT NULL
);

CREATE TABLE duly_declared (
    process {name} NOT NULL,
    job {name} NOT NULL,
    spec {name} NOT NULL,
    PRIMARY KEY (process, job)
) {clustered};

-- A row for each job, even one with no schedule (spec is then empty), and for each stored schedule.
CREATE TABLE duly_schedules (
    id {id},
    app {name} NOT NULL,
    name {name} NOT NULL,
    job {name} NOT NULL,
    stored SMALLINT NOT NULL,
    spec {name} NOT NULL,
    seen_specs TEXT, -- JSON: a job's definitions, in the order first seen
    kwargs TEXT,
    cursor_at {time} NOT NULL, -- ticks up to here are dealt with
    since {time}, -- where the next run's period begins
    wake {time}, -- when a process next has to look at this row
    busy SMALLINT NOT NULL DEFAULT 0, -- the turn of the run that is unfinished, or 0
    waiting SMALLINT NOT NULL DEFAULT 0, -- a tick or a held run waits for that one
    paused SMALLINT NOT NULL DEFAULT 0,
    removed SMALLINT NOT NULL DEFAULT 0,
    broken TEXT,
    UNIQUE (app, name)
) {roomy};

CREATE INDEX duly_schedules_wake ON duly_schedules (app, wake) WHERE wake IS NOT NULL;
CREATE INDEX duly_schedules_jobs ON duly_schedules (app, name) WHERE stored = 0;
CREATE INDEX duly_schedules_odd ON duly_schedules (app, name)
    WHERE waiting = 1 OR removed = 1 OR broken IS NOT NULL;

CREATE TABLE duly_runs (
    id {id},
    schedule_id BIGINT,
    token BIGINT, -- names the claim; results with another are refused
    tick_at {time} NOT NULL,
    since {time} NOT NULL,
    ticks BIGINT NOT NULL,
    created {time} NOT NULL,
    due {time} NOT NULL,
    priority INTEGER NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    forgiven INTEGER NOT NULL DEFAULT 0, -- attempts made before an operator's retry
    turn SMALLINT NOT NULL DEFAULT 0, -- 0 if it may overlap its schedule's other runs
    stopping SMALLINT NOT NULL DEFAULT 0, -- its process stopped cleanly, but its handler has not yet
    app {name} NOT NULL,
    state {name} NOT NULL,
    job {name} NOT NULL,
    lane {name} NOT NULL, -- the queue, then /job if the job has a limit
    origin {name} NOT NULL,
    name {name} NOT NULL,
    process {name},
    gap {time},
    start_by {time},
    started {time},
    finished {time},
    unique_key {name},
    kwargs TEXT,
    log TEXT -- JSON: the attempts that left an error or output
);

-- Only runs that can start now are in the first index, so neither history nor the future slows a claim.
CREATE INDEX duly_runs_queued ON duly_runs (app, lane, priority DESC, due, id) WHERE state = 'queued';
CREATE INDEX duly_runs_delayed ON duly_runs (app, due) WHERE state = 'delayed';
CREATE INDEX duly_runs_held ON duly_runs (schedule_id, turn, id) WHERE state = 'held';
CREATE INDEX duly_runs_state ON duly_runs (app, state, id, job)
    WHERE state <> 'succeeded' AND state <> 'queued';
CREATE INDEX duly_runs_job ON duly_runs (app, job, id) {only_with: job};
CREATE INDEX duly_runs_schedule ON duly_runs (schedule_id, id) WHERE schedule_id IS NOT NULL;
CREATE UNIQUE INDEX duly_runs_unique ON duly_runs (app, job, unique_key)
    WHERE unique_key IS NOT NULL AND finished IS NULL;
