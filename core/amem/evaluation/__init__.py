"""`amem eval`: measures recall on conversations with questions, through the code that users run."""
