"""The local web page. It has no script, and shares `triage` with the commands."""
