//! Any log is read or refused, and whatever is read can be replayed, tuned and reported.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.

use ampfuse_config::{self as config, BadInput, Overrides};
use clap::Parser;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::fixtures;
use crate::input::Logs;
use crate::replay::Replay;
use crate::report::{self, Section};
use crate::tune::{self, Goal, Original, Samples};
use crate::upstreams::UpstreamIndex;

const POLICIES: [&str; 4] = [
    "upstreams:\n  pay: # ours\n    split: [path]\n    routes: {/a: {timeout: 5ms}}",
    "{}",
    "defaults: {trip: {consecutive: 1}, open_for: 1ms, timeout: off, ramp: 1s}",
    "defaults: {timeout: {min: 5ms, max: 1s}, concurrency: {min: 1, max: 9}, half_open: {per_wait: 2}}",
];
const ODD_WORDS: &str = "0 1 01 13 59 -1 499 503 1970 2499 9999 65536 4294967295 4294967296 18446744073709551615 \
    999999999999 16725225599 0.0005 1e308 NaN inf null - + , ; . : / | # \" ' \\ [ ] { } < > & * ${A} DC UO refused SC-- CD-- \
    \\u0000 \\n \u{feff} \u{85} \u{2028} \u{e9} \u{1f600} \0 \t \r \n";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    goal: Goal,
}

/// Runs of `sample`'s last line, each with a few words replaced or added to. Long runs give `tune` enough to go on.
fn mutated(sample: &'static str) -> impl Strategy<Value = String> {
    let edit = (any::<Index>(), select(ODD_WORDS.split(' ').collect::<Vec<_>>()), prop::bool::weighted(0.2));
    let run = (prop::collection::vec(edit, 0..3), any::<bool>(), prop_oneof![8 => 1..4_usize, 1 => 4..250_usize]);
    prop::collection::vec(run, 1..8).prop_map(move |runs| {
        let mut log = format!("{sample}\n").into_bytes();
        for (edits, fails, times) in runs {
            let line = sample.lines().last().unwrap().replace("200", if fails { "503" } else { "200" });
            let words = line.as_bytes().chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
            let mut words: Vec<_> = words.map(<[u8]>::to_vec).collect();
            for (index, new, keep) in edits {
                let old = index.get_mut(&mut words);
                old.splice(..if keep { 0 } else { old.len() }, new.bytes());
            }
            words.push(b"\n".into());
            log.extend(words.concat().repeat(times));
        }
        String::from_utf8(log).unwrap()
    })
}

fn exercise(log: &[u8], policy: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let Flags { logs, goal } = Flags::parse_from(["ampfuse".as_ref(), file.path()]);
    let config = config::from_text(policy, &Overrides::default()).unwrap().config;
    let original = Original { text: policy.into() };
    let mut index = UpstreamIndex::new(&config).keeping_paths().with_route_keys(original.route_keys());
    let (mut replay, mut samples) = (Replay::default(), Samples::default());
    let mut latest = 0;
    let read = logs.read(&mut index, |index, call| {
        assert!(std::mem::replace(&mut latest, call.start) <= call.start, "the calls are out of order");
        replay.offer(index, call);
        samples.add(index.breaker_of(&call), call);
    });
    let input = match read {
        Ok(input) => input,
        Err(error) => return assert!(error.is::<BadInput>(), "{error}"),
    };

    let (results, plans) = (replay.finish(&index), tune::plan_all(&index, &samples, goal));
    assert_eq!(results.iter().map(|replayed| replayed.total().calls).sum::<u64>(), input.calls);
    let mut terminal = Vec::new();
    report::text::replay(&mut terminal, &input, &results).unwrap();
    report::text::tune(&mut terminal, &input, &plans).unwrap();
    assert!(!terminal.iter().any(|byte| b"\0\r\t".contains(byte)));
    let sections = results.iter().map(Section::of_replay).chain(plans.iter().map(Section::of_plan)).collect();
    let page = report::Page { title: "Fuzz", input: &input, sections }.to_string();
    assert_eq!(
        page.matches('<').count(),
        page.matches('>').count() - include_str!("report/style.css").matches('>').count()
    );

    let (file, _) = tune::file(&config, Some(&original), &plans, &input, goal);
    let tuned = config::from_text(&file, &Overrides::default()).unwrap().config;
    for plan in &plans {
        let settings = tuned.upstreams.get(&plan.after.breaker).map_or(&tuned.defaults, |upstream| &upstream.settings);
        assert_eq!(settings.policy, plan.after.policy);
    }
}

/// Found by fuzzing: `tune` wrote an upstream with no name, which no file may have.
#[test]
fn a_line_with_a_blank_upstream_is_no_call() {
    let blanks = [
        fixtures::HAPROXY.replace("pay/", "/"),
        fixtures::ENVOY.replace("Pay", "."),
        fixtures::JSON.replace("pay", r"\n"),
    ];
    blanks.iter().for_each(|log| exercise(log.as_bytes(), "{}"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mutated_log_is_refused_or_goes_all_the_way(
        log in select(&fixtures::ALL[..]).prop_flat_map(mutated),
        policy in select(&POLICIES[..]),
    ) {
        exercise(log.as_bytes(), policy);
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_go_all_the_way(
        start in select(vec![&b""[..], b"\x1f\x8b\x08", b"\xff\xfe", b"time,status,duration_ms\n"]),
        rest in prop::collection::vec(any::<u8>(), 0..300),
    ) {
        exercise(&[start, &rest].concat(), "{}");
    }
}
