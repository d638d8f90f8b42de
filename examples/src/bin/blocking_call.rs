//! A blocking call with a classifier: "no rows" is the database doing its job.
//!
//! `cargo run -p ampfuse-examples --bin blocking_call`

use std::time::Duration;

use ampfuse::{Breaker, OrFallback, Outcome, Policy, PolicyError, Trip, Verdict};

#[derive(Debug)]
enum DbError {
    NoRows,
    Unreachable,
}

/// Stands in for a database that goes down at the fourth query. A real driver would be given the timeout.
fn find_user(id: u32, _timeout: Option<Duration>) -> Result<&'static str, DbError> {
    match id {
        1 | 2 => Err(DbError::NoRows),
        3 => Ok("member"),
        _ => Err(DbError::Unreachable),
    }
}

fn classify<T>(result: &Result<T, DbError>) -> Verdict {
    match result {
        Ok(_) | Err(DbError::NoRows) => Outcome::Success.into(),
        Err(DbError::Unreachable) => Outcome::Failure.because("an unreachable database"),
    }
}

fn main() -> Result<(), PolicyError> {
    let policy = Policy::builder().trip(Trip::consecutive(2)).open_for(Duration::from_secs(60)).build()?;
    let breaker = Breaker::builder("users").policy(policy).on_event(|_, event| println!("{event}")).build();

    for id in 1..=6 {
        let user = breaker.call_with(|timeout| find_user(id, timeout), classify).or_fallback(|_refusal| "guest");
        println!("user {id}: {user:?}");
    }
    Ok(())
}
