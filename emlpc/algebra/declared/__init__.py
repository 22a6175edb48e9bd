"""Groups and reps that a program declares, and the checks that they are what they claim."""
