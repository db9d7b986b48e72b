"""The HTTP API, the web page, and the processes that run their jobs."""
