"""Each command's flags and help. Each imports its work late, so that --help answers at once."""
