//! What answers in the upstream's place, and when.

use std::pin::Pin;

use super::attempt::{Attempt, AttemptError};
use super::{Envelope, Request};

#[derive(Default)]
pub(super) struct Fallback {
    pub function: Option<Function>,
    pub on_error: bool,
    pub on_status: bool,
}

pub(super) enum Function {
    /// The blocking client runs this on its caller's thread.
    Sync(Box<dyn Fn(&Request) -> Envelope + Send + Sync>),
    Async(Box<dyn Fn(Request, Envelope) -> BoxFuture + Send + Sync>),
}

type BoxFuture = Pin<Box<dyn Future<Output = Envelope> + Send>>;

impl Fallback {
    /// Replaces the attempt's envelope if the fallback is async and applies to it.
    pub async fn run_if_async(&self, request: &Request, attempt: Attempt) -> Attempt {
        let Some(Function::Async(function)) = self.function_for(&attempt) else { return attempt };
        let replacement = function(request.clone(), attempt.envelope.clone()).await;
        attempt.envelope.replaced_by(replacement).into()
    }

    /// The attempt's envelope, or its replacement if the fallback is not async and applies to it.
    pub fn run_if_sync(&self, request: &Request, attempt: Attempt) -> Envelope {
        let Some(Function::Sync(function)) = self.function_for(&attempt) else { return attempt.envelope };
        attempt.envelope.replaced_by(function(request))
    }

    fn function_for(&self, attempt: &Attempt) -> Option<&Function> {
        self.function.as_ref().filter(|_| match attempt.error {
            Some(AttemptError::FailedStatus) => self.on_status,
            Some(AttemptError::Unanswered | AttemptError::Unsent) => self.on_error,
            None => attempt.envelope.refusal().is_some(),
        })
    }
}
