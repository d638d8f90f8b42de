//! Guards a tower service with a breaker.
