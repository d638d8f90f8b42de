use std::time::Duration;

use ampfuse::{Adaptive, Breaker, ManualClock, Policy};
use serde_json::{Value, json};

use super::*;

fn breaker_for(events: &Events) -> Breaker {
    let events = events.clone();
    Breaker::builder("a").policy(at_least(1)).on_event(move |_, event| events.publish(event)).build()
}

fn at_least(millis: u64) -> Policy {
    let timeout = Adaptive::between(Duration::from_millis(millis), Duration::from_secs(60));
    Policy::builder().timeout(timeout).build().unwrap()
}

fn as_json(record: &Record) -> Value {
    serde_json::from_str(&record.to_json()).unwrap()
}

#[test]
fn limit_changes_displace_only_each_other() {
    let events = Events::default();
    let (mut reader, breaker) = (events.subscribe(None), breaker_for(&events));
    breaker.force_open("drill", None);
    (2..=5001).for_each(|millis| breaker.set_policy(at_least(millis)));

    let Batch { dropped, records } = reader.take().unwrap();
    assert_eq!((dropped, records.len()), (5000 - KEPT_LIMITS as u64, 1 + KEPT_LIMITS));
    assert_eq!(as_json(&records[0])["reason"], "drill");
    let last = as_json(records.last().unwrap());
    let fields = ["seq", "type", "limit", "from", "to", "cause"].map(|key| &last[key]);
    assert_eq!(json!(fields), json!([5001, "limit", "timeout", 5000, 5001, "policy"]));
}

#[test]
fn rounds_of_probing_do_not_displace_the_trip() {
    let (events, clock) = (Events::default(), ManualClock::new());
    let publisher = events.clone();
    let breaker = Breaker::builder("a").clock(&clock).on_event(move |_, event| publisher.publish(event)).build();
    for _ in 0..KEPT {
        (0..10).for_each(|_| _ = breaker.call(|| Err::<(), _>("down")));
        clock.advance(Duration::from_secs(60));
    }
    let records = events.subscribe(Some(0)).take().unwrap().records;
    assert_eq!((records.len(), &as_json(&records[0])["from"]), (1 + KEPT, &json!("closed")));
}

#[test]
fn what_a_stalled_reader_loses_is_counted_once_and_what_came_before_a_reader_is_not() {
    let events = Events::default();
    let mut stalled = events.subscribe(None);
    (0..KEPT + 7).for_each(|_| events.reloaded(Ok(())));

    assert_eq!(events.subscribe(Some(0)).take().unwrap().dropped, 0);
    let batch = stalled.take().unwrap();
    assert_eq!((batch.dropped, batch.records[0].seq, batch.records.len()), (7, 8, KEPT));
    assert!(stalled.take().is_none());
    assert_eq!(events.dropped(), 7);
}

#[test]
fn a_reader_from_an_earlier_process_starts_over() {
    let events = Events::default();
    events.reloaded(Ok(()));
    assert!(events.subscribe(Some(1)).take().is_none());
    assert_eq!(events.subscribe(Some(900)).take().unwrap().records[0].seq, 1);
}
