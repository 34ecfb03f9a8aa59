-- Room in each page for a run's result, so that writing it adds no index entry.
ALTER TABLE duly_runs SET (fillfactor = 45);
ALTER TABLE duly_schedules SET (fillfactor = 90);
