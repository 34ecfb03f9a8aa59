"""The only place that calls users' code: handlers, hooks, calendars and log handlers."""
