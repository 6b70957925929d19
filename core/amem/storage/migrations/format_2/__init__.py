"""The steps from format 1 to format 2. Each spells out its own tables, so that later code cannot change it."""
