//! What a drill does to one attempt.

use std::pin::pin;

use http::Method;
use tokio::time::sleep;

use super::attempt::Attempt;
use super::{CallResult, ResponseBody};
use crate::cluster::{CallSettings, Drill, DrillFault};
use crate::error::ErrorKind;
use crate::http::{ProxyRequest, answer};

/// The attempt's result, or `None` if it now goes on to the upstream: it was only delayed, or the drill has ended.
pub(super) async fn play(
    drill: &Drill,
    attempt: &mut Attempt,
    settings: &CallSettings,
    request: &mut ProxyRequest,
) -> Option<CallResult> {
    let is_tunnel = request.method == Method::CONNECT;
    let play = async {
        sleep(drill.delay).await;
        match drill.fault {
            None => return Ok(None),
            Some(DrillFault::Status(status)) if !is_tunnel => return Ok(Some(status)),
            Some(DrillFault::Hang) => std::future::pending().await,
            // A tunnel has no status, so it is reset instead.
            Some(DrillFault::Status(_) | DrillFault::Reset) => {}
        }
        Err(ErrorKind::Terminated.because("a drill broke the connection"))
    };
    let ended = attempt.permits.drill_ended();
    let play = pin!(async {
        tokio::select! {
            biased;
            result = play => result,
            () = ended => Ok(None),
        }
    });
    let result = attempt.limit(settings, play).await.transpose()?;
    // The upstream would have had the request, and a rehearsal must retry no more than the real outage would.
    request.was_sent = true;
    Some(match result {
        Ok(status) => {
            let verdict = settings.rules.statuses.judge(status);
            let is_failure = verdict.outcome().is_failure();
            attempt.status = status.as_u16();
            attempt.record(verdict);
            let response = answer::plain(status, "This answer comes from a drill");
            CallResult::Answered { response: response.map(ResponseBody::Whole), is_failure }
        }
        Err(error) => CallResult::Error(attempt.fail(error)),
    })
}
