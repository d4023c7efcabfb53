"""Alembic's entry point. `Database.migrate` hands it a connection that is inside a transaction."""

from alembic import context

from thalweg.shared.store.db.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
