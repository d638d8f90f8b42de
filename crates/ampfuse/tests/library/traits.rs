//! The traits that the public types must keep, which a private field could take away unnoticed.

use std::panic::{RefUnwindSafe, UnwindSafe};

use ampfuse::cluster::{Attempt, Call, Cluster};
use ampfuse::tower::{Backpressure, BreakerLayer, Guarded};
use ampfuse::{
    Breaker, BreakerBuilder, Error, Event, ManualClock, Permit, Policy, PolicyBuilder, PolicyError, Refusal, Registry,
    Retrier, Retry, Retrying, Snapshot, Verdict,
};

const fn crosses_threads<T: Send + Sync + Unpin + 'static>() {}
const fn survives_a_panic<T: UnwindSafe + RefUnwindSafe>() {}
const fn can_be_boxed<T: std::error::Error + Send + Sync + 'static>() {}

const _: () = {
    crosses_threads::<(Breaker, BreakerBuilder, Permit<'static>, Registry, ManualClock, Retrier)>();
    crosses_threads::<(Policy, PolicyBuilder, Retry, Event, Snapshot, Verdict, BreakerLayer, Guarded<()>)>();
    crosses_threads::<(Retrying, Cluster<()>, Attempt<()>, Call<'static>, Backpressure<()>)>();
    survives_a_panic::<(ManualClock, Breaker, Permit<'static>, Registry, Policy, Retrier)>();
    can_be_boxed::<Error<std::io::Error>>();
    can_be_boxed::<Refusal>();
    can_be_boxed::<PolicyError>();
};
