//! Changes and transactions: against a plain model, between connections, and between servers.

mod anomalies;
mod concurrency;
mod model;
mod races;
