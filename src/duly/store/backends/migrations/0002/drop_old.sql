DROP TABLE duly_old_schema;
DROP TABLE duly_old_processes;
DROP TABLE duly_declared;
DROP TABLE duly_old_schedules;
DROP TABLE duly_old_runs;
