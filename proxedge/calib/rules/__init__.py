"""What is learnt on S_opt. It only shortens intervals, and carries no guarantee."""
