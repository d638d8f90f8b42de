//! An event as the API shows it. It becomes JSON only when read, off the path of any call.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ampfuse::{Cause, Event, EventKind};
use serde_json::{Value, json};

use crate::api::{DrillView, LimitMove, Millis, timestamp, to_tenths};

#[derive(Debug)]
pub struct Record {
    /// Counts the events of the whole process, from 1.
    pub seq: u64,
    pub(super) payload: Payload,
}

#[derive(Debug)]
pub(super) enum Payload {
    Breaker { event: Event, reason: Option<Arc<str>> },
    Reload { at: SystemTime, error: Option<Box<str>> },
    Drill { at: SystemTime, breaker: Box<str>, change: DrillChange },
}

#[derive(Debug)]
pub enum DrillChange {
    Started { drill: DrillView, lasting: Duration },
    Stopped { reason: Option<String> },
    Expired,
}

impl Record {
    /// One line, with only the fields that apply.
    pub fn to_json(&self) -> String {
        let (at, breaker, details) = match &self.payload {
            Payload::Breaker { event, reason } => (event.at, Some(&*event.breaker), describe(event, reason.as_deref())),
            Payload::Drill { at, breaker, change } => (*at, Some(&**breaker), describe_drill(change)),
            Payload::Reload { at, error: None } => {
                (*at, None, json!({"type": "reload", "applied": true, "message": "The configuration was reloaded."}))
            }
            Payload::Reload { at, error: Some(error) } => {
                (*at, None, json!({"type": "reload", "applied": false, "message": error}))
            }
        };
        let common = json!({"seq": self.seq, "at": timestamp(at), "breaker": breaker});
        let fields = [&common, &details].into_iter().filter_map(Value::as_object).flatten();
        Value::from_iter(fields.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, value.clone())))
            .to_string()
    }
}

fn describe(event: &Event, reason: Option<&str>) -> Value {
    match &event.kind {
        EventKind::Transition { from, to, cause, next_probe_in, .. } => json!({
            "type": "transition",
            "from": from.as_str(),
            "to": to.as_str(),
            "rule": if let Cause::Tripped(tripped) = cause { Some(tripped.rule.as_str()) } else { None },
            "next_probe_in_ms": next_probe_in.map(|wait| wait.as_millis() as u64),
            "reason": reason.filter(|_| *cause == Cause::Reset),
            "message": cause.to_string(),
        }),
        EventKind::Force { from, to, force, ended, expired, .. } => json!({
            "type": "force",
            "from": from.as_str(),
            "to": to.as_str(),
            "forced": force.is_some(),
            "reason": force.as_ref().map(|force| &*force.reason).or(reason),
            "until": force.as_ref().and_then(|force| force.until).map(timestamp),
            "expired": force.is_none().then_some(expired),
            "for_ms": force.as_ref().or(ended.as_ref()).and_then(|force| force.lasting).map(Millis),
            "message": match (force, expired) {
                (Some(_), _) => format!("It is forced {to}."),
                (None, true) => "The force expired.".into(),
                (None, false) => "The force was released.".into(),
            },
        }),
        EventKind::Throttle { throttle, why, .. } => json!({
            "type": "throttle",
            "throttled": throttle.is_some(),
            "rate": throttle.as_ref().map(|throttle| to_tenths(throttle.rate)),
            "message": &**why,
        }),
        EventKind::Limit(change) => {
            let step = LimitMove::of(change.step);
            json!({
                "type": "limit",
                "limit": change.step.limit(),
                "from": step.as_ref().map(|step| &step.from),
                "to": step.as_ref().map(|step| &step.to),
                "cause": change.cause.as_str(),
                "message": change.to_string(),
            })
        }
        _ => json!({"type": "other", "message": event.to_string()}),
    }
}

fn describe_drill(change: &DrillChange) -> Value {
    match change {
        DrillChange::Started { drill, lasting } => json!({
            "type": "drill",
            "active": true,
            "reason": drill.reason,
            "until": drill.until,
            "for_ms": Millis(*lasting),
            "message": drill.message,
        }),
        DrillChange::Stopped { reason } => {
            json!({"type": "drill", "active": false, "expired": false, "reason": reason, "message": "It was stopped."})
        }
        DrillChange::Expired => {
            json!({"type": "drill", "active": false, "expired": true, "message": "Its time is up."})
        }
    }
}
