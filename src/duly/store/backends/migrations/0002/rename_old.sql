ALTER TABLE duly_schema RENAME TO duly_old_schema;
ALTER TABLE duly_processes RENAME TO duly_old_processes;
ALTER TABLE duly_schedules RENAME TO duly_old_schedules;
ALTER TABLE duly_runs RENAME TO duly_old_runs;
