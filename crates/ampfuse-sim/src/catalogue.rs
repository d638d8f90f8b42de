//! The scenarios that the adaptive limits must pass. Each begins with 20 healthy seconds.

use crate::Measure::{
    Capacity, ExceptionsCut, FailuresToOpen, HighestTimeout, Openings, P99, Refused, Served, TimeToMin, TimeToOpen,
};
use crate::Reply::{After, Fail, Hang};
use crate::{Phase, Requirement, Scenario};

/// All of them, in order.
pub fn all() -> [Scenario; 17] {
    [t1, t2, t3, t4, t5, t6, t7, t8, t9, t10, c1, c2, c3, c4, c5, c6, b1].map(|scenario| scenario())
}

/// Twenty seconds of calls that take `latency`.
pub fn healthy(latency: f64) -> Phase {
    Phase::new(20.0, After(latency))
}

/// A scenario for the timeout alone.
pub fn timeout(name: &'static str, story: &'static str, phases: &[Phase], required: &[Requirement]) -> Scenario {
    let (phases, requirements) = (phases.to_vec(), required.to_vec());
    Scenario { name, story, has_timeout: true, has_concurrency: false, phases, requirements }
}

/// A scenario for the concurrency limit alone.
pub fn concurrency(name: &'static str, story: &'static str, phases: &[Phase], required: &[Requirement]) -> Scenario {
    Scenario { has_timeout: false, has_concurrency: true, ..timeout(name, story, phases, required) }
}

fn never_opens() -> Requirement {
    Openings.within(..=0.0)
}

/// Everything gets a little slower.
pub fn t1() -> Scenario {
    let required = [never_opens(), Served.within(97.0..), HighestTimeout.within(..160.0)];
    timeout("T1", "every call takes 110 ms", &[healthy(0.05), Phase::new(30.0, After(0.11))], &required)
}

/// A slowdown ends.
pub fn t2() -> Scenario {
    let phases = [t1().phases, vec![healthy(0.05)]].concat();
    timeout("T2", "T1, then 50 ms again at 30 s", &phases, &[TimeToMin.within(..=3.0).since(30.0)])
}

/// A few calls are slow.
pub fn t3() -> Scenario {
    let phases = [healthy(0.05), Phase::new(60.0, After(0.05)).except(0.02, After(0.25))];
    timeout("T3", "2% of calls take 250 ms", &phases, &[HighestTimeout.within(..=120.0), ExceptionsCut.within(80.0..)])
}

/// The upstream hangs.
pub fn t4() -> Scenario {
    timeout("T4", "every call hangs", &[healthy(0.05), Phase::new(10.0, Hang)], &[TimeToOpen.within(..=1.5)])
}

/// The upstream fails.
pub fn t5() -> Scenario {
    let required = [FailuresToOpen.within(..=40.0), HighestTimeout.within(..=100.0)];
    timeout("T5", "every call fails at once", &[healthy(0.05), Phase::new(10.0, Fail)], &required)
}

/// Everything gets much slower.
pub fn t6() -> Scenario {
    let phases = [healthy(0.05), Phase::new(30.0, After(0.25))];
    timeout("T6", "every call takes 250 ms", &phases, &[never_opens(), Served.within(90.0..)])
}

/// A quiet upstream gets a little slower.
pub fn t7() -> Scenario {
    let phases = [healthy(0.05), Phase::new(120.0, After(0.11))].map(|phase| phase.rate(2.0));
    timeout("T7", "110 ms, at 2 calls/s", &phases, &[Served.within(95.0..)])
}

/// An upstream that always loses some calls gets slower.
pub fn t8() -> Scenario {
    let phases = [healthy(0.05), Phase::new(30.0, After(0.2))].map(|phase| phase.except(0.02, Hang));
    timeout("T8", "2% always hang; the rest go to 200 ms", &phases, &[never_opens(), Served.within(90.0..)])
}

/// Most calls hang.
pub fn t9() -> Scenario {
    let phases = [healthy(0.05), Phase::new(20.0, After(0.05)).except(0.6, Hang)];
    timeout("T9", "60% of calls hang", &phases, &[TimeToOpen.within(..=10.0)])
}

/// Too many calls are slow to go on cutting them.
pub fn t10() -> Scenario {
    let phases = [healthy(0.05), Phase::new(30.0, After(0.05)).except(0.3, After(0.25))];
    timeout("T10", "30% of calls take 250 ms", &phases, &[Served.within(97.0..)])
}

/// Demand grows, and the upstream has room for it.
pub fn c1() -> Scenario {
    let phases = [healthy(0.1).rate(50.0), Phase::new(15.0, After(0.1)).rate(1000.0)];
    concurrency("C1", "100 ms; demand goes from 50 to 1,000 calls/s", &phases, &[Refused.within(..1.0).since(5.0)])
}

/// Demand is twice the capacity for ten minutes.
pub fn c2() -> Scenario {
    let phases = [healthy(0.05), Phase::new(600.0, After(0.05)).rate(800.0)].map(|phase| phase.workers(20));
    let required = [Capacity.within(95.0..), P99.within(..120.0), P99.within(..120.0).since(540.0)];
    concurrency("C2", "20 workers at 50 ms; 800 calls/s for 10 min", &phases, &required)
}

/// Demand goes away.
pub fn c3() -> Scenario {
    let phases = [c1().phases, vec![Phase::new(40.0, After(0.1)).rate(20.0)]].concat();
    concurrency("C3", "C1, then 20 calls/s at 15 s", &phases, &[TimeToMin.within(..=30.0).since(15.0)])
}

/// Overload and a slowdown come together, and both limits must answer.
pub fn c4() -> Scenario {
    let phases = [healthy(0.05), Phase::new(60.0, After(0.11)).rate(800.0)].map(|phase| phase.workers(20));
    let required = [never_opens(), Capacity.within(90.0..), P99.within(..250.0)];
    Scenario { has_timeout: true, ..concurrency("C4", "C2 at 110 ms for 1 min, with the timeout", &phases, &required) }
}

/// The upstream gets slower for reasons of its own.
pub fn c5() -> Scenario {
    let phases = [healthy(0.1), Phase::new(30.0, After(0.25))].map(|phase| phase.rate(300.0));
    concurrency("C5", "300 calls/s; 100 ms becomes 250 ms", &phases, &[Refused.within(..1.0).since(10.0)])
}

/// The upstream loses most of its workers.
pub fn c6() -> Scenario {
    let phases = [healthy(0.1).workers(200), Phase::new(30.0, After(0.1)).workers(20)].map(|phase| phase.rate(1000.0));
    let required = [Capacity.within(90.0..).since(10.0), P99.within(..250.0).since(10.0)];
    concurrency("C6", "1,000 calls/s at 100 ms; 200 workers become 20", &phases, &required)
}

/// A slowdown needs five times the concurrency, while its timeouts argue for less.
pub fn b1() -> Scenario {
    let requirements = vec![never_opens(), Served.within(80.0..), Served.within(99.0..).since(10.0)];
    Scenario { name: "B1", story: "T6 with both limits", has_concurrency: true, requirements, ..t6() }
}
