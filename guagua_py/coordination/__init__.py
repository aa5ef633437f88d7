"""Java Guagua's protocol. The decisions are generators that yield their I/O to a driver."""
