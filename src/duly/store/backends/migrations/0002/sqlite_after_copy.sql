-- No id is given out twice, even if its row was deleted.
DELETE FROM sqlite_sequence WHERE name IN ('duly_schedules', 'duly_runs');
UPDATE sqlite_sequence SET name = replace(name, 'duly_old_', 'duly_')
WHERE name IN ('duly_old_schedules', 'duly_old_runs');
