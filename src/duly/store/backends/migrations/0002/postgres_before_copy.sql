LOCK duly_schema, duly_processes, duly_declared, duly_schedules, duly_runs;

-- These names would stay with the old tables.
ALTER INDEX duly_processes_pkey RENAME TO duly_old_processes_pkey;
ALTER INDEX duly_schedules_pkey RENAME TO duly_old_schedules_pkey;
ALTER INDEX duly_runs_pkey RENAME TO duly_old_runs_pkey;
ALTER SEQUENCE duly_schedules_id_seq RENAME TO duly_old_schedules_id_seq;
ALTER SEQUENCE duly_runs_id_seq RENAME TO duly_old_runs_id_seq;
