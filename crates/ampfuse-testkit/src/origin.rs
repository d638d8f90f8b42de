//! A scripted HTTP/1.1 upstream.

use std::collections::VecDeque;
use std::io;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use rustls::ServerConfig;

use crate::{Conn, Message, Reply, Server, eventually};

/// Answers as told and records each request. It derefs to its [`Server`] for `url`, `port`, `stop` and the like.
pub struct Origin {
    server: Server,
    script: Arc<Mutex<Script>>,
}

struct Script {
    queued: VecDeque<Reply>,
    standing: Arc<dyn Fn(&Message) -> Reply + Send + Sync>,
    seen: Vec<Message>,
}

impl Origin {
    /// Gives every request this reply.
    pub fn start(reply: Reply) -> Self {
        Self::with(move |_| reply.clone())
    }

    /// Chooses the reply from the request.
    pub fn with(choose: impl Fn(&Message) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(None, choose)
    }

    /// Like [`start`](Self::start), over TLS. Reach it at [`Server::https_url`].
    pub fn tls(config: Arc<ServerConfig>, reply: Reply) -> Self {
        Self::listen(Some(config), move |_| reply.clone())
    }

    fn listen(tls: Option<Arc<ServerConfig>>, choose: impl Fn(&Message) -> Reply + Send + Sync + 'static) -> Self {
        let script = Script { queued: VecDeque::new(), standing: Arc::new(choose), seen: Vec::new() };
        let script = Arc::new(Mutex::new(script));
        let shared = Arc::clone(&script);
        let server = Server::start(move |conn| match &tls {
            Some(config) => serve(conn.tls_server(Arc::clone(config))?, &shared),
            None => serve(conn, &shared),
        });
        Self { server, script }
    }

    /// Gives this reply from now on.
    pub fn set(&self, reply: Reply) {
        self.script.lock().unwrap().standing = Arc::new(move |_| reply.clone());
    }

    /// Gives these replies to the next requests, one each, before going back to the standing one.
    pub fn queue(&self, replies: impl IntoIterator<Item = Reply>) {
        self.script.lock().unwrap().queued.extend(replies);
    }

    /// How many whole requests it has read.
    pub fn hits(&self) -> usize {
        self.script.lock().unwrap().seen.len()
    }

    /// Waits until it has read at least `count` requests.
    #[track_caller]
    pub fn await_hits(&self, count: usize) {
        eventually(&format!("the origin sees {count} requests"), || self.hits() >= count);
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Message> {
        self.script.lock().unwrap().seen.clone()
    }

    /// The latest request.
    #[track_caller]
    pub fn last(&self) -> Message {
        let last = self.script.lock().unwrap().seen.last().cloned();
        last.expect("the origin saw no request")
    }
}

impl Deref for Origin {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

fn serve(conn: Conn, script: &Mutex<Script>) -> io::Result<()> {
    let mut next = Some(conn);
    while let Some(mut conn) = next {
        let head = conn.head()?;
        if head.header("expect").is_some() {
            conn.send("HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let request = conn.body(head)?;
        let (queued, standing) = {
            let mut script = script.lock().unwrap();
            script.seen.push(request.clone());
            (script.queued.pop_front(), Arc::clone(&script.standing))
        };
        next = queued.unwrap_or_else(|| standing(&request)).perform(&request, conn)?;
    }
    Ok(())
}
