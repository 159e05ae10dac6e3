"""`checklist.*`: the plan that a user can watch. It records intentions, and grants nothing."""
