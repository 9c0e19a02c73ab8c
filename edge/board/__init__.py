"""What the machine says about itself: which Jetson it is, its sensors, and how fast it is set to run."""
