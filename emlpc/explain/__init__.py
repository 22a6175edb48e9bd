"""What the compiler made of a model: as a summary, as a picture, or stage by stage."""
