"""The rules that every background job follows: leases, and commits that a withdrawal can cancel."""
