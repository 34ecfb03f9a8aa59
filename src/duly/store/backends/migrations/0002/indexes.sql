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
CREATE INDEX duly_runs_line ON duly_runs (app, bucket, priority DESC, due, id)
    WHERE bucket IS NOT NULL AND indexed_state = 'waiting_limit';
CREATE INDEX duly_runs_debounce ON duly_runs (app, job, debounce_key, id) WHERE indexed_state = 'waiting_debounce';
CREATE INDEX duly_runs_children ON duly_runs (parent_id, parent_token, id) WHERE parent_id IS NOT NULL;

CREATE INDEX duly_queue_bucket ON duly_queue (app, bucket) WHERE bucket IS NOT NULL;
CREATE INDEX duly_notes_due ON duly_notes (app, due);
CREATE INDEX duly_covered_schedule ON duly_covered (schedule_id, at);
CREATE INDEX duly_merged_run ON duly_merged (run_id);
CREATE INDEX duly_waits_awaited ON duly_waits (awaited_id);
CREATE INDEX duly_waits_problems ON duly_waits (run_id, problem_is_cancelled) WHERE problem_id IS NOT NULL;
