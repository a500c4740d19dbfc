"""What a robot is asked to do: reward, ending, reset and goal. No torch."""
