"""Every choice of a method or a null: a table of rules for each test, and the plan they give."""
