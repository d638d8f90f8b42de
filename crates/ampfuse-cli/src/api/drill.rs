//! A drill as the API shows it.

use std::time::{Instant, SystemTime};

use ampfuse_config::duration;
use ampfuse_proxy::{Drill, DrillFault};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Millis, timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DrillView {
    pub status: Option<u16>,
    pub reset: bool,
    pub hang: bool,
    pub delay_ms: Millis,
    pub percent: f64,
    pub until: Timestamp,
    pub reason: Option<String>,
    pub message: String,
}

impl From<&Drill> for DrillView {
    fn from(drill: &Drill) -> Self {
        Self {
            status: if let Some(DrillFault::Status(status)) = drill.fault { Some(status.as_u16()) } else { None },
            reset: drill.fault == Some(DrillFault::Reset),
            hang: drill.fault == Some(DrillFault::Hang),
            delay_ms: Millis(drill.delay),
            percent: drill.percent,
            until: timestamp(SystemTime::now() + drill.until.saturating_duration_since(Instant::now())),
            reason: drill.reason.clone(),
            message: sentence(drill),
        }
    }
}

fn sentence(drill: &Drill) -> String {
    let calls = if drill.percent < 100.0 { format!("{}% of calls", drill.percent) } else { "All calls".into() };
    let wait = (!drill.delay.is_zero()).then(|| format!("wait {}", duration::format(drill.delay)));
    let fault = drill.fault.map(|fault| match fault {
        DrillFault::Status(status) => format!("get status {}", status.as_u16()),
        DrillFault::Reset => "meet a broken connection".into(),
        DrillFault::Hang => "get no answer".into(),
    });
    let upstream = if fault.is_some() { ", without reaching the upstream" } else { " on their way to the upstream" };
    format!("{calls} {}{upstream}.", wait.into_iter().chain(fault).collect::<Vec<_>>().join(" and "))
}
