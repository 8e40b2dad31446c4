"""What people read: progress, tables and plots. Internal; imports no JAX."""
