"""What the commands show: their tables, their sentences and their self-contained HTML pages."""
