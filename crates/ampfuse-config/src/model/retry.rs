//! The `retry` key.

use std::marker::PhantomData;

use ampfuse::Retry;
use http::Method;
use serde_json::json;

use super::settings::{Statuses, statuses};
use crate::document::{Cursor, Fields, deserialize};
use crate::form::{Form, Keys, schema, section};

section! {
    /// When a call is tried again.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Retrying {
        /// The waits and the budget, which are known to build.
        schedule: Retry = Retry::intervals([]) => schedule_keys(),
        /// Methods that may be retried, in place of the idempotent ones.
        methods: Option<Vec<Method>> => method().list().or_omitted(),
        /// Statuses that are retried, in place of the failures.
        statuses: Option<Statuses> => statuses().or_omitted(),
    }
}

pub fn form() -> Form<Retrying> {
    Retrying::keys().form().expecting("off, {intervals: [...]} or {retries: N}")
}

/// The engine reads and prints these through serde.
fn schedule_keys() -> Keys<Retry> {
    let ends = [("min", "The shortest wait."), ("max", "The longest wait.")];
    let backoff = schema::map(ends.map(|(name, meaning)| schema::key(name, schema::duration(), meaning)), &[]);
    let schemas = [
        schema::key("intervals", schema::array(schema::duration()), "One wait for each retry."),
        schema::key("retries", schema::whole(0, 100), "The number of retries, in place of intervals."),
        schema::key("backoff", backoff, "Waits that double, with jitter."),
        schema::key("budget", schema::whole(0, 100), "Retries allowed, as a percent of first attempts."),
    ];
    Keys::group(schemas, read_schedule, |schedule| json!(schedule))
}

fn read_schedule(schedule: &mut Retry, fields: &mut Fields<'_>) {
    let (written, at) = (fields.pick(["intervals", "retries", "backoff", "budget"]), &fields.map);
    let Some(read) = deserialize(PhantomData::<Retry>, at, &written) else { return };
    for problem in read.clone().build().err().iter().flat_map(|error| error.problems()) {
        at.document.error(&problem.key.replacen("retry", &at.key, 1), &problem.message);
    }
    *schedule = read;
}

fn method() -> Form<Method> {
    let read = |at: &Cursor<'_>| {
        let method = at.scalar().and_then(|text| text.trim().to_ascii_uppercase().parse().ok());
        method.or_else(|| at.expected("an HTTP method such as POST"))
    };
    Form::new(schema::text(), read, |method: &Method, _| method.to_string())
}
