"""Each module joins the parts below it into a Task for the one loop. Internal."""
