"""What keeps a due run from starting: limits that count the fleet, and keys that runs wait for."""
