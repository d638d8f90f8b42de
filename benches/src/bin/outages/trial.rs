//! One scenario against one contender: callers on one side, and the upstream's replicas on the other.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::contender::{Contender, Running, SHARD_HEADER};
use crate::origin::{self, Shared, State};
use crate::scenario::{Fate, Scenario, Score, TIMEOUT, Timeline, Upstream};

pub struct Trial {
    scenario: Scenario,
    contender: Contender,
    timeline: Timeline,
    seed: u64,
    replicas: Vec<TcpListener>,
    running: Running,
}

impl Trial {
    pub fn prepare(
        scenario: Scenario,
        contender: Contender,
        timeline: Timeline,
        seed: u64,
        binary: &Path,
    ) -> Result<Self> {
        let (mut replicas, mut ports) = (Vec::new(), Vec::new());
        for _ in 0..scenario.replicas() {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            ports.push(listener.local_addr()?.port());
            replicas.push(listener);
        }
        let running = contender.start(scenario, &ports, binary)?;
        Ok(Self { scenario, contender, timeline, seed, replicas, running })
    }

    pub fn label(&self) -> String {
        format!("{:?} against {}", self.scenario, self.contender.label())
    }

    /// Returns the score, and the most that a call was sent late.
    pub async fn play(self) -> Result<(Score, Duration)> {
        let Self { scenario, timeline, seed, replicas, running, .. } = self;
        let calls = timeline.calls(seed);
        let state =
            State { upstream: Upstream::new(scenario, timeline, seed), fates: vec![Fate::default(); calls.len()] };
        // Trials have the same calls at the same times, so a random start keeps them from all sending at once.
        let start = Instant::now() + Duration::from_millis(fastrand::u64(2000..4000));
        let shared = Arc::new(Shared { start, calls, state: Mutex::new(state) });
        for (replica, listener) in replicas.into_iter().enumerate() {
            tokio::spawn(origin::serve(tokio::net::TcpListener::from_std(listener)?, replica, shared.clone()));
        }

        let pools: Vec<_> = running.ports.iter().map(|&port| Arc::new(Pool { port, idle: Mutex::default() })).collect();
        let (mut callers, mut lateness) = (JoinSet::new(), Duration::ZERO);
        for (number, call) in shared.calls.iter().copied().enumerate() {
            let due = start + Duration::from_secs_f64(call.at);
            sleep_until(due).await;
            lateness = lateness.max(due.elapsed());
            let (pool, shared) = (pools[number % pools.len()].clone(), shared.clone());
            callers.spawn(async move {
                // The caller outwaits the contender's timeout, so that the contender sees how the call ends.
                let sent = Instant::now();
                let is_ok = matches!(timeout(2 * TIMEOUT, pool.call(number, call.shard)).await, Ok(Ok(StatusCode::OK)));
                shared.lock().fates[number].is_served = is_ok && sent.elapsed() <= scenario.patience();
            });
            while callers.try_join_next().is_some() {}
        }
        callers.join_all().await;

        let fates = &shared.lock().fates;
        let healthy = shared.calls.partition_point(|call| call.at < timeline.onset - TIMEOUT.as_secs_f64());
        let served = fates[..healthy].iter().filter(|fate| fate.is_served).count();
        ensure!(
            served * 10 >= healthy * 9,
            "only {served} of {healthy} calls were served before the fault. The rig ran up to {lateness:.0?} late; \
             if the machine is short of CPU, lower --at-once.\n{}",
            running.log()
        );
        ensure!(running.is_alive(), "it ended during the trial:\n{}", running.log());
        Ok((scenario.score(timeline, &shared.calls, fates), lateness))
    }
}

/// Kept-alive connections to one port. It never sends a call twice.
struct Pool {
    port: u16,
    idle: Mutex<Vec<SendRequest<String>>>,
}

impl Pool {
    async fn call(&self, number: usize, shard: u8) -> Result<StatusCode> {
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let request = Request::get(format!("/{number}")).header(HOST, "origin").header(SHARD_HEADER, u16::from(shard));
        let (head, body) = connection.send_request(request.body(String::new())?).await?.into_parts();
        body.collect().await?;
        if connection.ready().await.is_ok() {
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(connection);
        }
        Ok(head.status)
    }

    fn take_idle(&self) -> Option<SendRequest<String>> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        std::iter::from_fn(|| idle.pop()).find(SendRequest::is_ready)
    }

    async fn connect(&self) -> Result<SendRequest<String>> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
