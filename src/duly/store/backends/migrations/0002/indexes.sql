CREATE UNIQUE INDEX duly_schedules_name ON duly_schedules (app, name);
CREATE INDEX duly_schedules_wake ON duly_schedules (app, wake) WHERE wake IS NOT NULL;
CREATE INDEX duly_schedules_jobs ON duly_schedules (app, name) WHERE NOT stored;
CREATE INDEX duly_schedules_paused ON duly_schedules (app, name) WHERE paused_at IS NOT NULL AND name = job;
CREATE INDEX duly_schedules_blocked ON duly_schedules (app, stored, name)
    WHERE blocked IS NOT NULL OR broken IS NOT NULL;
CREATE INDEX duly_schedules_removed ON duly_schedules (app, id) WHERE removed;

CREATE INDEX duly_runs_job ON duly_runs (job, app, id);
CREATE INDEX duly_runs_schedule ON duly_runs (schedule_id, id) WHERE schedule_id IS NOT NULL;
CREATE INDEX duly_runs_state ON duly_runs (app, indexed_state, id) WHERE indexed_state IS NOT NULL;
CREATE INDEX duly_runs_job_state ON duly_runs (indexed_state, job, app, id) WHERE indexed_state IS NOT NULL;
CREATE INDEX duly_runs_turn ON duly_runs (schedule_id, (origin = 'backfill'), id)
    WHERE indexed_state = 'waiting_turn';
