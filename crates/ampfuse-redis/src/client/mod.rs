//! The connection to the one server that holds the fleet.
//!
//! A fleet is one script in one slot, so Sentinel and Cluster are only ways to find that server: by asking, or by
//! following a `MOVED`. Any failure drops the connection, and the next sync finds the server afresh.

mod dial;
mod error;

use std::sync::Arc;
use std::time::Duration;

use redis::{AsyncConnectionConfig, Msg, PushInfo, RedisConnectionInfo, RedisError, Script};
use tokio::time::timeout;

use self::dial::{Connection, Dialer};
pub(crate) use self::error::SyncError;
use crate::address::{Kind, Login, Server};
use crate::protocol::{Mailbox, RawReply};
use crate::{Redis, script};

/// For each server that is tried: to resolve its name, connect, shake hands and log in.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// For a sync's answer, unless syncs are further apart than this.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Client {
    /// How many times it has connected to the server.
    pub connections: u64,
    kind: Kind,
    sentinel_login: Option<Login>,
    /// The first is tried first, and goes to the back when it fails.
    servers: Vec<Server>,
    dialer: Dialer,
    script: Script,
    mailbox: Arc<Mailbox>,
    current: Option<(Server, Connection)>,
}

impl Client {
    pub fn new(Redis { kind, servers, roots, sentinel_login }: Redis, mailbox: Arc<Mailbox>) -> Self {
        let script = Script::new(&[script::CLOCK, script::BODY].concat());
        let dialer = Dialer::new(roots);
        Self { connections: 0, kind, sentinel_login, servers, dialer, script, mailbox, current: None }
    }

    /// Runs the script, connecting first if need be. The request is made only then, so that it is fresh.
    pub async fn sync(&mut self, request: impl FnOnce() -> serde_json::Result<String>) -> Result<RawReply, SyncError> {
        let was_connected = self.current.is_some();
        let (mut server, mut connection) = match self.current.take() {
            Some(current) => current,
            None => self.find().await?,
        };
        let request = request()?;
        let mut result = self.run(&server, &mut connection, &request).await;
        // The server may be healthy though it closed the connection, and without one the node would miss all news
        // until its next sync. The script ignores a request that it has already run.
        if was_connected && matches!(result, Err(ScriptError::Closed(_))) {
            (server, connection) = self.find().await?;
            result = self.run(&server, &mut connection, &request).await;
        }
        if let Err(ScriptError::Moved(owner)) = result {
            (server, connection) = self.join(*owner).await?;
            result = self.run(&server, &mut connection, &request).await;
        }
        match result {
            Ok(raw) => {
                self.current = Some((server, connection));
                Ok(raw)
            }
            Err(failure) => {
                self.servers.rotate_left(1);
                Err(match failure {
                    ScriptError::Moved(_) => {
                        SyncError::at(&server, "the cluster has not settled where the fleet's slot is")
                    }
                    ScriptError::Closed(error) | ScriptError::Other(error) => error,
                })
            }
        }
    }

    async fn run(&self, server: &Server, connection: &mut Connection, request: &str) -> Result<RawReply, ScriptError> {
        let settings = &self.mailbox.settings;
        let limit = ANSWER_TIMEOUT.max(settings.sync);
        let mut call = self.script.key(script::key(&settings.fleet));
        // This loads a missing script, and tries once more.
        match timeout(limit, call.arg(request).invoke_async(&mut connection.commands)).await {
            Ok(Ok(raw)) => Ok(raw),
            Ok(Err(error)) => Err(match self.new_owner(server, &error) {
                Some(owner) => ScriptError::Moved(Box::new(owner)),
                None if error.is_connection_dropped() => ScriptError::Closed(SyncError::from_redis(server, &error)),
                None => ScriptError::Other(SyncError::from_redis(server, &error)),
            }),
            Err(_) => Err(ScriptError::Other(SyncError::timed_out(server, limit))),
        }
    }

    fn new_owner(&self, server: &Server, error: &RedisError) -> Option<Server> {
        let (address, _) = error.redirect_node().filter(|_| self.kind == Kind::Cluster)?;
        let (host, port) = address.rsplit_once(':').filter(|_| error.code() == Some("MOVED"))?;
        // A cluster that does not know its own addresses leaves the host out.
        let host = if host.is_empty() { &server.host } else { host };
        Some(Server { host: host.to_owned(), port: port.parse().ok()?, ..server.clone() })
    }

    async fn find(&mut self) -> Result<(Server, Connection), SyncError> {
        let mut untried = self.servers.len();
        loop {
            let first = self.servers[0].clone();
            let found = match self.kind.clone() {
                Kind::Sentinel { master } => self.ask_sentinel(first, &master).await,
                Kind::Single | Kind::Cluster => Ok(first),
            };
            let joined = async { self.join(found?).await }.await;
            untried -= 1;
            if joined.is_ok() || untried == 0 {
                return joined;
            }
            self.servers.rotate_left(1);
        }
    }

    async fn ask_sentinel(&mut self, sentinel: Server, master: &str) -> Result<Server, SyncError> {
        let login = self.sentinel_login.clone().map_or_else(|| sentinel.login.clone().set_db(0), |login| login.0);
        let mut ask_as = async |login| {
            let server = Server { login, ..sentinel.clone() };
            let asking = async {
                let mut connection = self.dialer.dial(&server, AsyncConnectionConfig::new()).await?;
                let mut question = redis::cmd("SENTINEL");
                question.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(&mut connection.commands).await
            };
            with_dial_timeout::<Option<(String, u16)>>(&server, asking).await
        };
        let address = match ask_as(login).await {
            // The user may be known only to the master.
            Err(error) if error.is_login => {
                ask_as(RedisConnectionInfo::default()).await.or(Err(error.with_sentinel_hint()))
            }
            address => address,
        }?;
        let unknown = || SyncError::at(&sentinel, format_args!("this Sentinel knows no master called {master:?}"));
        let (host, port) = address.ok_or_else(unknown)?;
        Ok(Server { host, port, ..sentinel })
    }

    async fn join(&mut self, server: Server) -> Result<(Server, Connection), SyncError> {
        let (mailbox, own_id) = (self.mailbox.clone(), self.mailbox.settings.node_id());
        // Another node's message starts a sync, and so does any other push, such as the loss of the connection.
        let listener = move |push: PushInfo| {
            if Msg::from_push_info(push).is_none_or(|news| news.get_payload_bytes() != own_id.as_bytes()) {
                mailbox.wake.notify_one();
            }
            Ok::<_, ()>(())
        };
        let joining = async {
            let config = AsyncConnectionConfig::new().set_push_sender(listener);
            let mut connection = self.dialer.dial(&server, config).await?;
            connection.commands.subscribe(script::channel(&self.mailbox.settings.fleet)).await?;
            Ok(connection)
        };
        let connection = with_dial_timeout(&server, joining).await?;
        self.connections += 1;
        Ok((server, connection))
    }
}

enum ScriptError {
    Moved(Box<Server>),
    Closed(SyncError),
    Other(SyncError),
}

async fn with_dial_timeout<T>(
    server: &Server,
    work: impl Future<Output = Result<T, RedisError>>,
) -> Result<T, SyncError> {
    let result = timeout(DIAL_TIMEOUT, work).await.map_err(|_| SyncError::timed_out(server, DIAL_TIMEOUT))?;
    result.map_err(|error| SyncError::from_redis(server, &error))
}
