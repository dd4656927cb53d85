-- A store as format 1 wrote it, from the table in test_history_format.c. Never regenerate it.
PRAGMA auto_vacuum = INCREMENTAL;
