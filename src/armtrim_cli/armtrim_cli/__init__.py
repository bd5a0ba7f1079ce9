"""The armtrim command and its reports. Nothing here is public API."""
