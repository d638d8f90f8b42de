//! What a logged status means under an upstream's or a route's settings.

use ampfuse::Outcome;
use ampfuse_config::Settings;
use ampfuse_http::HttpClassifier;

use crate::call::{FailureCause, LoggedOutcome};

#[derive(Debug)]
pub struct Classifier {
    http: HttpClassifier,
    grpc_failures: Vec<u16>,
}

impl Classifier {
    pub fn new(settings: &Settings) -> Self {
        Self { http: settings.classifier(), grpc_failures: settings.failure_grpc.clone() }
    }

    /// Status 0 stands for no answer.
    pub fn status(&self, status: u16) -> LoggedOutcome {
        match if status == 0 { Outcome::Failure } else { self.http.outcome(status) } {
            Outcome::Success => LoggedOutcome::Success,
            Outcome::Ignored => LoggedOutcome::Ignored,
            _ => LoggedOutcome::Failure(FailureCause::of(status)),
        }
    }

    pub fn grpc(&self, code: u16) -> LoggedOutcome {
        if self.grpc_failures.contains(&code) {
            LoggedOutcome::Failure(FailureCause::Other)
        } else {
            LoggedOutcome::Success
        }
    }
}
