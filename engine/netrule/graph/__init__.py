"""What a graph is, in memory. Every other part builds on this one."""
