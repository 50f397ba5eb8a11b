"""The engine behind a socket: flow control, subscribers and queries."""
