"""The scoring protocols. Each takes a data set and one `Results` a record, and gives fractions from 0 to 1."""
