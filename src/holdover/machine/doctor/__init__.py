"""`holdover doctor`. It imports only the standard library, so it works where JAX does not."""
