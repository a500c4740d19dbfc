"""The agility trial: top speed, shoves, changes of command, faults and stairs."""
