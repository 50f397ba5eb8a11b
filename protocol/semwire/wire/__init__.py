"""What crosses the socket: the messages, their bytes, and the rules and limits that both ends apply."""
