"""The SQL store: schema, migrations and the job queue. Nothing else in amem writes SQL."""
