"""A browser, and the jobs that the tests of the report look at."""
