//! Seeded traffic of many kinds, and what a policy costs on it. The tuning benchmark uses this file too.

use std::fmt::Write;
use std::path::Path;

use ampfuse_testkit::Launch;
use fastrand::Rng;
use serde_json::Value;

/// Calm calls are quicker than this, and those of a slowdown slower.
const TOO_SLOW_MS: f64 = 2000.0;
const EPOCH: f64 = 1_714_564_800.0;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    None,
    /// This share of calls fail at once.
    Errors(f64),
    /// Calls succeed, after 3 to 8 s.
    Slowdown,
    /// Calls fail after 10 s.
    Hang,
    /// Down and up by turns, for this many seconds each.
    Flapping(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub name: &'static str,
    /// Calls a second.
    pub rate: f64,
    errors: f64,
    trouble: Trouble,
}

const fn kind(name: &'static str, rate: f64, errors: f64, trouble: Trouble) -> Kind {
    Kind { name, rate, errors, trouble }
}

pub const KINDS: [Kind; 12] = [
    kind("quiet, clean, outages", 1.0, 0.002, Trouble::Errors(1.0)),
    kind("quiet, noisy, outages", 1.0, 0.05, Trouble::Errors(1.0)),
    kind("quiet, clean, slowdowns", 1.0, 0.002, Trouble::Slowdown),
    kind("quiet, noisy, flapping", 2.0, 0.05, Trouble::Flapping(10.0)),
    kind("busy, clean, outages", 40.0, 0.002, Trouble::Errors(1.0)),
    kind("busy, noisy, outages", 40.0, 0.05, Trouble::Errors(1.0)),
    kind("busy, noisy, slowdowns", 40.0, 0.05, Trouble::Slowdown),
    kind("busy, clean, hangs", 40.0, 0.002, Trouble::Hang),
    kind("busy, clean, flapping", 40.0, 0.002, Trouble::Flapping(5.0)),
    kind("busy, clean, 80% outages", 40.0, 0.002, Trouble::Errors(0.8)),
    kind("busy, noisy, 40% outages", 40.0, 0.05, Trouble::Errors(0.4)),
    kind("busy, noisy, no incident", 40.0, 0.05, Trouble::None),
];

#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Unix seconds.
    pub time: f64,
    pub status: u16,
    pub duration_ms: f64,
}

impl Kind {
    /// Poisson arrivals without end. Calm lasts 2 to 6 minutes, and trouble 20 to 100 s.
    pub fn rows(self, seed: u64) -> impl Iterator<Item = Row> {
        let (mut rng, mut now, mut trouble) = (Rng::with_seed(seed), 0.0, 0.0..0.0);
        std::iter::repeat_with(move || {
            now -= (1.0 - rng.f64()).ln() / self.rate;
            if now >= trouble.end {
                let start = now + 120.0 + 240.0 * rng.f64();
                trouble = start..start + 20.0 + 80.0 * rng.f64();
            }
            let (roll, usual) = (rng.f64(), 40.0 * (rng.f64() + rng.f64() + rng.f64() - 1.5).exp());
            let (status, duration_ms) = match if trouble.contains(&now) { self.trouble } else { Trouble::None } {
                Trouble::Errors(share) if roll < share => (503, 5.0),
                Trouble::Flapping(turn) if (now - trouble.start) % (2.0 * turn) < turn => (503, 5.0),
                Trouble::Slowdown => (200, 3000.0 + 5000.0 * roll),
                Trouble::Hang => (504, 10_000.0),
                _ => (if rng.f64() < self.errors { 500 } else { 200 }, usual),
            };
            Row { time: EPOCH + now, status, duration_ms }
        })
    }

    /// As CSV, with the number of bad calls in it.
    fn log(self, seed: u64, minutes: f64) -> (String, u64) {
        let (mut log, mut bad) = ("time,status,duration_ms\n".to_owned(), 0);
        for Row { time, status, duration_ms } in self.rows(seed).take((self.rate * minutes * 60.0) as usize) {
            _ = writeln!(log, "{time:.3},{status},{duration_ms:.1}");
            bad += u64::from(status >= 500 || duration_ms > TOO_SLOW_MS);
        }
        (log, bad)
    }

    /// Tunes on one log, and gives the costs on another: of each of `files`, and last of the tuned file.
    pub fn costs(self, binary: &Path, seed: u64, minutes: f64, files: &[&str]) -> Vec<u64> {
        let run = |command: &[&str], file: &str, log: &str| {
            let done = Launch::new(binary).config(file).file("log", log).args(command).finish();
            assert_eq!(done.code, Some(0), "{}", done.stderr);
            done.stdout
        };
        let tuned = run(&["tune", "log"], "{}", &self.log(2 * seed, minutes).0);
        let (unseen, bad) = self.log(2 * seed + 1, minutes);
        let cost = |file: &&str| {
            let report: Value = serde_json::from_str(&run(&["replay", "log", "--json"], file, &unseen)).expect("JSON");
            let figure = |key| report["upstreams"][0][key].as_u64().expect("a count");
            // A long timeout does not make slow calls good, and a short one pays for the good ones that it cuts.
            bad.max(figure("bad_calls")) - figure("bad_calls_spared") + figure("good_calls_refused")
        };
        files.iter().chain([&tuned.as_str()]).map(cost).collect()
    }
}
