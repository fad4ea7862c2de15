"""The whole job: both fits, their comparison, the memberships and the summary."""
