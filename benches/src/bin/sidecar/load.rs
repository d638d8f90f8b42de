//! The kinds of load. Each checks the answers that it gets, and returns its figures.

use std::io::Read;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use ampfuse_benches::{cpu_seconds, quantile};
use ampfuse_testkit::{Conn, Process, Request, clean_command, together};
use anyhow::{Context, Result, ensure};

use crate::rig::{Contender, Rig};

const CONNECTIONS: u32 = 64;
const FIXED_RATE: u32 = 5000;

/// Requests for wrk to send, and the status that they must get.
pub struct Traffic {
    /// Taken in turn.
    pub paths: Vec<String>,
    /// Sent by POST, if there is one.
    pub json: Option<&'static str>,
    pub status: u16,
}

impl Traffic {
    pub fn get(status: u16) -> Self {
        Self { paths: vec!["/api/".into()], json: None, status }
    }

    fn script(&self) -> String {
        let mut script = String::from(
            "function done(summary)
                 local e = summary.errors
                 io.stderr:write(summary.requests, ' ', e.status, ' ', e.connect + e.read + e.write)
             end\n",
        );
        if let Some(json) = self.json {
            script += &format!("wrk.method, wrk.body = 'POST', {json:?}\n");
            script += "wrk.headers['Content-Type'] = 'application/json'\n";
        }
        if self.paths.len() > 1 {
            script += &format!(
                "local requests, turn = {{'{}'}}, 0
                 function init() for i, path in ipairs(requests) do requests[i] = wrk.format(nil, path) end end
                 function request() turn = turn % #requests + 1 return requests[turn] end\n",
                self.paths.join("','")
            );
        }
        script
    }

    /// wrk only tells good statuses from bad ones, and a GraphQL refusal is a 200. This looks closer.
    fn probe(&self, contender: &Contender) -> Result<()> {
        let path = &self.paths[0];
        let request = self.json.map_or(Request::get(path), |json| Request::post(path, json));
        let answer = Conn::open(contender.port).try_call(&request.header("Content-Type", "application/json"))?;
        let as_expected = answer.status == self.status && (answer.status != 200 || answer.proxy_error().is_none());
        ensure!(as_expected, "{} should answer {}, and gave {answer:?}", contender.label, self.status);
        Ok(())
    }
}

/// As many requests as wrk can make. Gives the proxy's CPU microseconds per request, and requests a second.
pub fn saturate(rig: &Rig, contender: &Contender, traffic: &Traffic, seconds: u32) -> Result<[f64; 2]> {
    let mut wrk = clean_command("wrk");
    wrk.args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{seconds}s"), "-s"]);
    wrk.arg(rig.write("wrk.lua", &traffic.script())?);
    wrk.arg(format!("http://127.0.0.1:{}{}", contender.port, traffic.paths[0]));

    let (output, cpu) = with_cpu(&contender.process, || wrk.output().context("cannot run wrk"))?;
    let summary = String::from_utf8_lossy(&output.stderr);
    let counts: Vec<u32> = summary.split(' ').map_while(|count| count.parse().ok()).collect();
    let [requests, bad, broken] = counts[..].try_into().with_context(|| format!("wrk failed: {summary}"))?;
    let expected_bad = if traffic.status < 400 { 0 } else { requests };
    ensure!(
        requests > 0 && bad == expected_bad && broken == 0,
        "{}: {requests} answers, {bad} with an error status (expected {expected_bad}), {broken} socket errors",
        contender.label
    );
    traffic.probe(contender)?;
    Ok([cpu * 1e6 / f64::from(requests), f64::from(requests) / f64::from(seconds)])
}

/// The same as [`saturate`], for connections that wrk cannot make. Each has a thread, and sends `request` in turn.
pub fn saturate_connections(
    contender: &Contender,
    open: impl Fn() -> Result<Conn> + Sync,
    request: &Request,
    seconds: u32,
) -> Result<[f64; 2]> {
    let call = |conn: &mut Conn| {
        let answer = conn.try_call(request)?;
        ensure!(answer.status == 200, "expected 200, got {answer:?}");
        Ok(())
    };
    // The handshakes are made before the measurement begins.
    let conns = together(CONNECTIONS as usize, |_| open().and_then(|mut conn| call(&mut conn).map(|()| conn.into())));
    let conns = conns.into_iter().collect::<Result<Vec<Mutex<Conn>>>>()?;
    let (requests, cpu) = with_cpu(&contender.process, || {
        let end = Instant::now() + Duration::from_secs(seconds.into());
        let counts = together(conns.len(), |index| {
            let mut conn = conns[index].lock().expect("each has one thread");
            (0..).take_while(|_| Instant::now() < end).map(|_| call(&mut conn).map(|()| 1.0)).sum::<Result<f64>>()
        });
        counts.into_iter().sum::<Result<f64>>()
    })?;
    Ok([cpu * 1e6 / requests, requests / f64::from(seconds)])
}

/// Reads from `conn` for a while. Gives the proxy's CPU seconds per GB, and GB a second.
pub fn download(contender: &Contender, conn: &Conn, seconds: u32) -> Result<[f64; 2]> {
    let (bytes, cpu) = with_cpu(&contender.process, || {
        let (mut buffer, mut total) = (vec![0; 1 << 20], 0);
        let end = Instant::now() + Duration::from_secs(seconds.into());
        while Instant::now() < end {
            let count = conn.socket().read(&mut buffer)?;
            ensure!(count > 0, "{} closed the tunnel", contender.label);
            total += count;
        }
        Ok(total)
    })?;
    let gigabytes = bytes as f64 / 1e9;
    Ok([cpu / gigabytes, gigabytes / f64::from(seconds)])
}

/// Requests on a fixed schedule, whatever the answers do. Gives the p99 and p50 latency in microseconds.
pub fn fixed_rate(contender: &Contender, seconds: u32) -> Result<[f64; 2]> {
    let (port, request) = (contender.port, Request::get("/api/"));
    let begin = Instant::now() + Duration::from_millis(200);
    let lanes = together(CONNECTIONS as usize, |lane| {
        let mut conn = Conn::open(port);
        conn.try_call(&request)?;
        let turns = (lane as u32..FIXED_RATE * seconds).step_by(CONNECTIONS as usize);
        let timed = turns.map(|turn| {
            let due = begin + Duration::from_secs(turn.into()) / FIXED_RATE;
            // A request held up by the one before it is charged for the wait. Our own oversleeping is not.
            let start = due.checked_duration_since(Instant::now()).map_or(due, |wait| {
                thread::sleep(wait);
                Instant::now()
            });
            let answer = conn.try_call(&request)?;
            ensure!(answer.status == 200, "expected 200, got {answer:?}");
            Ok(start.elapsed().as_secs_f64() * 1e6)
        });
        timed.collect::<Result<Vec<f64>>>()
    });
    let latencies = lanes.into_iter().collect::<Result<Vec<_>>>()?.concat();
    Ok([0.99, 0.5].map(|share| quantile(latencies.iter().copied(), share)))
}

fn with_cpu<T>(process: &Process, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let before = cpu_seconds(process.id())?;
    let result = work()?;
    Ok((result, cpu_seconds(process.id())? - before))
}
