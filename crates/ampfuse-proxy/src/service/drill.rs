//! What a drill does to one attempt.

use std::pin::pin;

use http::{Method, StatusCode};
use tokio::time::sleep;

use super::attempt::Attempt;
use super::{CallResult, ResponseBody};
use crate::cluster::{Drill, DrillFault, Target};
use crate::error::ErrorKind;
use crate::http::{ProxyRequest, answer};

/// The attempt's result, or `None` if it now goes on to the upstream: it was only delayed, or the drill has ended.
pub(super) async fn play(
    drill: &Drill,
    attempt: &mut Attempt,
    target: &Target<'_>,
    request: &mut ProxyRequest,
) -> Option<CallResult> {
    let (settings, is_tunnel) = (target.settings, request.method == Method::CONNECT);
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
    // The upstream would have had a request, and a rehearsal must retry no more than the real outage would. A tunnel
    // has sent nothing yet, and so moves on to another endpoint.
    request.was_sent = !is_tunnel;
    Some(match result {
        Ok(status) => {
            let verdict = settings.rules.statuses.judge(status);
            let is_failure = verdict.outcome().is_failure();
            attempt.status = status.as_u16();
            if status == StatusCode::TOO_MANY_REQUESTS {
                target.rate_limited(&mut attempt.permits, request, None);
            }
            attempt.record(verdict);
            let response = answer::plain(status, "This answer comes from a drill");
            CallResult::Answered { response: response.map(ResponseBody::Whole), is_failure }
        }
        Err(error) => CallResult::Error(attempt.fail(error)),
    })
}
