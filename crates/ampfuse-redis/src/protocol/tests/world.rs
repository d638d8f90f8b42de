//! Nodes, their clocks, and the network between them and Redis.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ampfuse::{Breaker, FleetView, HalfOpen, ManualClock, Outcome, Policy, PolicyBuilder, State, Trip};
use futures_util::FutureExt;
use redis::{FromRedisValue, PushInfo, PushKind, Script};
use serde_json::Value;

use crate::protocol::{Mailbox, Node, RawReply, Reply, SYNCS_UNTIL_ALONE, Settings, SyncKind};
use crate::{Decide, script};

pub const STEP: Duration = ms(10);
pub const SYNC: Duration = ms(250);
pub const WAIT: Duration = ms(2000);
pub const RECORD: &str = "ampfuse:v1:{shop}:breaker:u";
/// Redis's clock when a world begins, in milliseconds.
pub const START: u64 = 1_800_000_000_000;
const ANSWER_TIMEOUT: Duration = ms(500);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Three failures in a row open it for [`WAIT`], and one probe decides.
pub fn policy() -> PolicyBuilder {
    Policy::builder().trip(Trip::consecutive(3)).open_for(WAIT).half_open(HalfOpen::probes(1).successes(1))
}

pub struct World {
    pub peers: Vec<Peer>,
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub decide: Decide,
    pub plain_keys: bool,
    /// The chance that a message is lost, and also that it is late.
    pub loss: f64,
    pub hears_news: bool,
    /// Every request that has reached Redis, if they are being kept.
    pub requests: Option<Vec<Value>>,
    in_transit: Vec<InTransit>,
    news: mpsc::Receiver<PushInfo>,
    script: Script,
    connection: redis::Connection,
    _server: ampfuse_testkit::Redis,
}

pub struct Peer {
    pub breaker: Breaker,
    pub clock: ManualClock,
    pub mailbox: Arc<Mailbox>,
    /// How fast its clock runs.
    pub pace: f64,
    /// Its requests are refused at once.
    pub is_cut_off: bool,
    /// It does nothing at all.
    pub is_dead: bool,
    /// When Redis last ran one of its requests.
    pub reached_redis: Duration,
    /// The epoch and generation that it last heard of.
    pub heard: (String, u64),
    node: Node,
    next_sync: Duration,
    waiting: Option<Waiting>,
}

struct Waiting {
    since: Duration,
    reply: Option<(Duration, RawReply)>,
}

struct InTransit {
    arrives: Duration,
    peer: usize,
    serial: u64,
    request: String,
}

impl World {
    pub fn new(decide: Decide) -> Self {
        let server = ampfuse_testkit::Redis::start();
        let client = redis::Client::open(format!("{}?protocol=resp3", server.url())).unwrap();
        let (mut connection, (publish, news)) = (client.get_connection().unwrap(), mpsc::channel());
        connection.set_push_sender(publish);
        connection.subscribe_resp3(script::channel("shop")).unwrap();
        Self {
            peers: Vec::new(),
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(0),
            decide,
            plain_keys: false,
            loss: 0.0,
            hears_news: true,
            requests: None,
            in_transit: Vec::new(),
            news,
            script: Script::new(&["local now = tonumber(ARGV[2])\n", script::BODY].concat()),
            connection,
            _server: server,
        }
    }

    pub fn of(count: usize, decide: Decide, policy: PolicyBuilder) -> Self {
        let mut world = Self::new(decide);
        (0..count).for_each(|_| _ = world.join(policy.clone()));
        world
    }

    /// Starts a node called `nN` with a breaker called `u`, and returns N.
    pub fn join(&mut self, policy: PolicyBuilder) -> usize {
        let (number, id, clock) = (self.peers.len(), self.rng.u64(..), ManualClock::new());
        clock.advance(Duration::from_secs(self.rng.u64(..1_000_000)));
        let (fleet, node) = ("shop".to_owned(), format!("n{number}").into());
        let mailbox =
            Mailbox::new(Settings { id, fleet, node, decide: self.decide, sync: SYNC, plain_keys: self.plain_keys });
        let breaker = Breaker::builder("u").policy(policy.build().unwrap()).clock(&clock).seed(id).build();
        mailbox.share(&breaker, false);
        self.peers.push(Peer {
            breaker,
            next_sync: clock.elapsed() + STEP * self.rng.u32(..25),
            clock,
            node: Node::new(mailbox.clone()),
            mailbox,
            pace: 1.0,
            is_cut_off: false,
            is_dead: false,
            reached_redis: self.now,
            heard: Default::default(),
            waiting: None,
        });
        self.settle();
        number
    }

    pub fn redis<T: FromRedisValue>(&mut self, words: &[&str]) -> T {
        self.command(redis::Cmd::new().arg(words))
    }

    pub fn command<T: FromRedisValue>(&mut self, command: &redis::Cmd) -> T {
        command.query(&mut self.connection).unwrap()
    }

    pub fn keys(&mut self) -> Vec<String> {
        let mut keys: Vec<String> = self.redis(&["KEYS", "*"]);
        keys.sort();
        keys
    }

    /// Makes a call that ends at once, and returns whether it was admitted.
    pub fn call(&mut self, peer: usize, outcome: Outcome) -> bool {
        let is_admitted = self.peers[peer].breaker.acquire().map(|mut permit| permit.record(outcome)).is_ok();
        self.settle();
        is_admitted
    }

    pub fn fail(&mut self, peer: usize, calls: usize) {
        (0..calls).for_each(|_| assert!(self.call(peer, Outcome::Failure)));
    }

    /// Every node makes a call, and reports it.
    pub fn activate(&mut self) {
        (0..self.peers.len()).for_each(|peer| assert!(self.call(peer, Outcome::Success)));
        self.run(SYNC);
    }

    /// Calls at every step until a call is admitted.
    pub fn probe(&mut self, peer: usize, outcome: Outcome) {
        let deadline = self.now + WAIT * 5;
        while !self.call(peer, outcome) {
            assert!(self.now < deadline, "node {peer} was never let through");
            self.run(STEP);
        }
    }

    /// Every node calls at every step. Returns who was admitted, in order.
    pub fn load(&mut self, lasting: Duration, outcome: impl Fn(usize) -> Outcome) -> Vec<usize> {
        let (end, mut admitted) = (self.now + lasting, Vec::new());
        while self.now < end {
            admitted.extend(
                (0..self.peers.len()).filter(|&peer| !self.peers[peer].is_dead && self.call(peer, outcome(peer))),
            );
            self.run(STEP);
        }
        admitted
    }

    pub fn states(&self) -> Vec<State> {
        self.peers.iter().filter(|peer| !peer.is_dead).map(|peer| peer.breaker.state()).collect()
    }

    pub fn view(&self, peer: usize) -> FleetView {
        self.peers[peer].breaker.snapshot().fleet.unwrap()
    }

    pub fn run(&mut self, lasting: Duration) {
        for _ in 0..lasting.as_millis().div_ceil(STEP.as_millis()) {
            self.now += STEP;
            self.peers.iter().for_each(|peer| peer.clock.advance(STEP.mul_f64(peer.pace)));
            self.settle();
        }
    }

    /// Does all that needs no time to pass.
    pub fn settle(&mut self) {
        for _ in 0..20 {
            let acted = (0..self.peers.len()).filter(|&peer| self.act(peer)).count();
            let now = self.now;
            let arrived: Vec<_> = self.in_transit.extract_if(.., |request| request.arrives <= now).collect();
            if acted + arrived.len() == 0 {
                return;
            }
            arrived.into_iter().for_each(|request| self.execute(&request));
        }
        panic!("the nodes keep each other syncing");
    }

    /// Has a node's next request arrive this late.
    pub fn delay_request(&mut self, peer: usize, by: Duration) {
        assert!(self.act(peer));
        self.in_transit.last_mut().unwrap().arrives += by;
    }

    fn act(&mut self, number: usize) -> bool {
        let (peer, now) = (&mut self.peers[number], self.now);
        if peer.is_dead {
            return false;
        }
        if let Some(waiting) = &mut peer.waiting {
            match waiting.reply.take_if(|(arrives, _)| *arrives <= now) {
                Some((_, raw)) => peer.accept(&raw),
                None if now - waiting.since >= ANSWER_TIMEOUT => peer.node.fail(ANSWER_TIMEOUT),
                None => return false,
            }
            peer.waiting = None;
            return true;
        }
        let kind = if peer.clock.elapsed() >= peer.next_sync {
            peer.next_sync = peer.clock.elapsed() + SYNC;
            SyncKind::Regular
        } else if !peer.node.is_failing() && peer.mailbox.wake.notified().now_or_never().is_some() {
            SyncKind::Prompt
        } else {
            return false;
        };
        if peer.is_cut_off {
            peer.node.fail(Duration::ZERO);
            return true;
        }
        let (request, serial) = (peer.node.request(peer.clock.elapsed(), kind).unwrap(), peer.node.serial);
        peer.waiting = Some(Waiting { since: now, reply: None });
        let arrives = self.arrival();
        self.in_transit.extend(arrives.map(|arrives| InTransit { arrives, peer: number, serial, request }));
        true
    }

    fn execute(&mut self, InTransit { peer: sender, serial, request, .. }: &InTransit) {
        let mut call = self.script.key(script::key("shop"));
        let raw = call.arg(request).arg(START + self.now.as_millis() as u64).invoke(&mut self.connection).unwrap();
        if let Some(requests) = &mut self.requests {
            requests.push(serde_json::from_str(request).unwrap());
        }
        let (arrives, peer) = (self.arrival(), &mut self.peers[*sender]);
        peer.reached_redis = self.now;
        if let Some(waiting) = peer.waiting.as_mut().filter(|_| peer.node.serial == *serial) {
            waiting.reply = arrives.zip(Some(raw));
        }
        if self.news.try_iter().filter(|push| push.kind == PushKind::Message).count() > 0 && self.hears_news {
            let hearers = self.peers.iter().enumerate().filter(|(number, _)| number != sender);
            hearers.filter(|_| self.rng.f64() >= self.loss).for_each(|(_, peer)| peer.mailbox.wake.notify_one());
        }
    }

    fn arrival(&mut self) -> Option<Duration> {
        match self.rng.f64() {
            luck if luck < self.loss => None,
            luck if luck < 2.0 * self.loss => Some(self.now + ms(self.rng.u64(..2000))),
            _ if self.loss > 0.0 => Some(self.now + ms(self.rng.u64(..20))),
            _ => Some(self.now),
        }
    }
}

impl Peer {
    pub fn is_alone(&self) -> bool {
        self.node.failed_syncs >= SYNCS_UNTIL_ALONE
    }

    fn accept(&mut self, raw: &RawReply) {
        let reply = Reply::parse(raw).unwrap();
        if let Some(view) = reply.answers.iter().chain(&reply.notices).rfind(|view| view.name == "u") {
            self.heard = (reply.header.epoch.clone(), view.generation);
        }
        self.node.accept(reply);
    }
}
