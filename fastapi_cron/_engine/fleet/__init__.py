"""This node's place among the others: members, the heartbeat and polling."""
