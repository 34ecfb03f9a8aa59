-- From schema 1. Every write of a process that still uses that schema names a column that is gone, so it
-- raises. Such a process cannot renew its lease either, and its runs are taken over.

INSERT INTO duly_processes (id, app, host, pid, concurrency, queues, started, seen, expires, last_claim, leaving)
SELECT id, app, host, pid, concurrency, queues, started, seen, expires, seen,
       id IN (SELECT process FROM duly_old_runs WHERE stopping = 1 AND process IS NOT NULL)
FROM duly_old_processes;

INSERT INTO duly_schedules (id, app, name, job, stored, spec, seen_specs, kwargs, cursor_at, since, wake,
                            removed, broken, paused_at, blocked, turn_run_id, covered)
SELECT id, app, name, job, stored = 1, spec, seen_specs, kwargs, cursor_at, since, wake, removed = 1, broken,
       CASE WHEN paused = 1 THEN cursor_at END,
       CASE WHEN busy > 0 AND waiting = 1 AND wake IS NULL THEN 'waiting' END,
       CASE WHEN busy > 0 THEN (
           SELECT MAX(r.id) FROM duly_old_runs r WHERE r.schedule_id = s.id AND r.turn > 0
           AND r.state IN ('delayed', 'queued', 'running', 'completed', 'cancelling')) END,
       (SELECT '[' || $join_text('[' || r.since || ',' || r.tick_at || ']', ',') || ']' FROM duly_old_runs r
        WHERE r.schedule_id = s.id AND r.origin = 'backfill' AND r.tick_at > COALESCE(s.since, s.cursor_at))
FROM duly_old_schedules s;

INSERT INTO duly_wakeups (app, schedule_id) SELECT app, id FROM duly_old_schedules WHERE waiting = 1;

INSERT INTO duly_runs (id, schedule_id, tick_at, since, ticks, to_next, created, due, start_by, started, process,
                       priority, attempts_before_retry, app, job, name, origin, unique_key, kwargs, log,
                       takes_turn, queue, state, attempt, finished, zone)
SELECT id, schedule_id, tick_at, since, ticks, gap, created, due, start_by, started, process,
       priority, forgiven, app, job, name, origin, unique_key, kwargs, log,
       turn > 0,
       replace(lane, '/' || job, ''),
       CASE WHEN state IN ('delayed', 'running', 'completed', 'cancelling') THEN 'queued'
            WHEN state = 'held' THEN 'waiting_turn' ELSE state END,
       CASE WHEN state IN ('running', 'completed', 'cancelling') THEN attempt - 1 ELSE attempt END,
       CASE WHEN state <> 'completed' THEN finished END,
       CASE WHEN name <> job AND state <> 'succeeded' THEN (
           SELECT CASE WHEN substr(spec, 1, 8) = 'CRON_TZ=' THEN substr(spec, 9, $find_text(spec, ' ') - 9)
                       ELSE 'UTC' END
           FROM duly_old_schedules s WHERE s.id = r.schedule_id) END
FROM duly_old_runs r ORDER BY id;

INSERT INTO duly_queue (app, job, queue, priority, suspect_group, due, run_id)
SELECT app, job, replace(lane, '/' || job, ''), priority, 0, due, id
FROM duly_old_runs WHERE state IN ('delayed', 'queued');

INSERT INTO duly_claims (run_id, token, started, completed, state, app, job, process)
SELECT id, token, started, finished, CASE WHEN state = 'cancelling' THEN 'stopping' ELSE state END, app, job, process
FROM duly_old_runs WHERE state IN ('running', 'completed', 'cancelling');

INSERT INTO duly_unique (app, job, unique_key, run_id)
SELECT app, job, unique_key, id FROM duly_old_runs WHERE unique_key IS NOT NULL AND finished IS NULL;

-- Runs that succeeded may have been pruned. So all time up to the next run's period is covered, but for the
-- periods of the ticks' runs that have not succeeded. A backfill that succeeded covers its period too.
INSERT INTO duly_covered (schedule_id, since, at)
SELECT schedule_id, since, at FROM (
    SELECT schedule_id, COALESCE(LAG(tick_at) OVER (PARTITION BY schedule_id ORDER BY since), 0) AS since, since AS at
    FROM (
        SELECT schedule_id, since, tick_at FROM duly_old_runs
        WHERE origin = 'tick' AND state NOT IN ('succeeded', 'missed')
        UNION ALL SELECT id, COALESCE(since, cursor_at), NULL FROM duly_old_schedules
    ) not_covered
    UNION ALL SELECT schedule_id, since, tick_at FROM duly_old_runs WHERE origin = 'backfill' AND state = 'succeeded'
) covered WHERE since < at;
