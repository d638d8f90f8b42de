//! An event as the API shows it. It becomes JSON only when read, off the path of any call.

use std::sync::Arc;
use std::time::SystemTime;

use ampfuse::{Cause, Event, EventKind};
use serde_json::{Value, json};

use crate::admin::units::{LimitMove, timestamp};

#[derive(Debug)]
pub struct Record {
    /// Counts the events of the whole process, from 1.
    pub seq: u64,
    pub(super) what: What,
}

#[derive(Debug)]
pub(super) enum What {
    Breaker { event: Event, reason: Option<Arc<str>> },
    Reload { at: SystemTime, error: Option<Box<str>> },
}

impl Record {
    /// One line, with only the fields that apply.
    pub fn to_json(&self) -> String {
        let (at, breaker, details) = match &self.what {
            What::Breaker { event, reason } => (event.at, Some(&*event.breaker), describe(event, reason.as_deref())),
            What::Reload { at, error: None } => {
                (*at, None, json!({"type": "reload", "applied": true, "message": "The configuration was reloaded."}))
            }
            What::Reload { at, error: Some(error) } => {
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
        EventKind::Force { from, to, force, .. } => json!({
            "type": "force",
            "from": from.as_str(),
            "to": to.as_str(),
            "forced": force.is_some(),
            "reason": force.as_ref().map(|force| &*force.reason).or(reason),
            "until": force.as_ref().and_then(|force| force.until).map(timestamp),
            "message": if force.is_some() { format!("It is forced {to}.") } else { "The force ended.".into() },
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
