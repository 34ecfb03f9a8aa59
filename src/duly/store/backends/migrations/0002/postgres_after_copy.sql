-- No id is given out twice, even if its row was deleted.
SELECT setval('duly_schedules_id_seq', last_value, is_called) FROM duly_old_schedules_id_seq;
SELECT setval('duly_runs_id_seq', last_value, is_called) FROM duly_old_runs_id_seq;
