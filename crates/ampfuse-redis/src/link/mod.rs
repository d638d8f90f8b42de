//! The connection to the one server that holds the fleet.
//!
//! A fleet is one script in one slot, so Sentinel and Cluster are only ways to find that server: by asking, or by
//! following a `MOVED`. Any failure drops the connection, and the next sync finds the server afresh.

mod dial;
mod fault;

use std::sync::Arc;
use std::time::Duration;

use redis::{AsyncConnectionConfig, Msg, PushInfo, RedisConnectionInfo, RedisError, Script};
use tokio::time::timeout;

use self::dial::{Connection, Dialler};
pub(crate) use self::fault::Fault;
use crate::address::{Kind, Server};
use crate::protocol::{Mailbox, Raw};
use crate::{Redis, script};

/// For each server that is tried: to resolve its name, connect, shake hands and log in.
const DIAL_LIMIT: Duration = Duration::from_secs(2);

/// For a sync's answer, unless syncs are further apart than this.
const ANSWER_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Link {
    kind: Kind,
    /// The first is tried first, and goes to the back when it fails.
    servers: Vec<Server>,
    dialler: Dialler,
    script: Script,
    mailbox: Arc<Mailbox>,
    current: Option<(Server, Connection)>,
}

impl Link {
    pub fn new(Redis { kind, servers, roots }: Redis, mailbox: Arc<Mailbox>) -> Self {
        let script = Script::new(&[script::CLOCK, script::BODY].concat());
        Self { kind, servers, dialler: Dialler::new(roots), script, mailbox, current: None }
    }

    /// Runs the script, connecting first if need be. The request is made only then, so that it is fresh.
    pub async fn sync(&mut self, request: impl FnOnce() -> serde_json::Result<String>) -> Result<Raw, Fault> {
        let was_connected = self.current.is_some();
        let (mut server, mut connection) = match self.current.take() {
            Some(current) => current,
            None => self.find().await?,
        };
        let request = request()?;
        let mut result = self.run(&server, &mut connection, &request).await;
        // A connection that was closed says nothing of the server, and without one the node would hear no news until
        // its next sync. The script ignores a request that it has already run.
        if was_connected && matches!(result, Err(Failure::Closed(_))) {
            (server, connection) = self.find().await?;
            result = self.run(&server, &mut connection, &request).await;
        }
        if let Err(Failure::Moved(owner)) = result {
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
                    Failure::Moved(_) => Fault::at(&server, "the cluster has not settled where the fleet's slot is"),
                    Failure::Closed(fault) | Failure::Other(fault) => fault,
                })
            }
        }
    }

    async fn run(&self, server: &Server, connection: &mut Connection, request: &str) -> Result<Raw, Failure> {
        let settings = &self.mailbox.settings;
        let limit = ANSWER_LIMIT.max(settings.sync);
        let mut call = self.script.key(script::key(&settings.fleet));
        // This loads a missing script, and tries once more.
        match timeout(limit, call.arg(request).invoke_async(&mut connection.commands)).await {
            Ok(Ok(raw)) => Ok(raw),
            Ok(Err(error)) => Err(match self.new_owner(server, &error) {
                Some(owner) => Failure::Moved(Box::new(owner)),
                None if error.is_connection_dropped() => Failure::Closed(Fault::from_redis(server, &error)),
                None => Failure::Other(Fault::from_redis(server, &error)),
            }),
            Err(_) => Err(Failure::Other(Fault::silence(server, limit))),
        }
    }

    fn new_owner(&self, server: &Server, error: &RedisError) -> Option<Server> {
        let (address, _) = error.redirect_node().filter(|_| self.kind == Kind::Cluster)?;
        let (host, port) = address.rsplit_once(':').filter(|_| error.code() == Some("MOVED"))?;
        // A cluster that does not know its own addresses leaves the host out.
        let host = if host.is_empty() { &server.host } else { host };
        Some(Server { host: host.to_owned(), port: port.parse().ok()?, ..server.clone() })
    }

    async fn find(&mut self) -> Result<(Server, Connection), Fault> {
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

    async fn ask_sentinel(&mut self, sentinel: Server, master: &str) -> Result<Server, Fault> {
        let mut ask_as = async |login| {
            let server = Server { login, ..sentinel.clone() };
            let asking = async {
                let mut connection = self.dialler.dial(&server, AsyncConnectionConfig::new()).await?;
                let mut question = redis::cmd("SENTINEL");
                question.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(&mut connection.commands).await
            };
            within_dial_limit::<Option<(String, u16)>>(&server, asking).await
        };
        let address = match ask_as(sentinel.login.clone().set_db(0)).await {
            // The user may be known only to the master.
            Err(fault) if fault.is_login => ask_as(RedisConnectionInfo::default()).await.or(Err(fault)),
            address => address,
        }?;
        let unknown = || Fault::at(&sentinel, format_args!("this Sentinel knows no master called {master:?}"));
        let (host, port) = address.ok_or_else(unknown)?;
        Ok(Server { host, port, ..sentinel })
    }

    async fn join(&mut self, server: Server) -> Result<(Server, Connection), Fault> {
        let (mailbox, own_id) = (self.mailbox.clone(), self.mailbox.settings.node_id());
        // Besides other nodes' news, the loss of the connection is worth a sync.
        let listener = move |push: PushInfo| {
            if Msg::from_push_info(push).is_none_or(|news| news.get_payload_bytes() != own_id.as_bytes()) {
                mailbox.alarm.notify_one();
            }
            Ok::<_, ()>(())
        };
        let joining = async {
            let config = AsyncConnectionConfig::new().set_push_sender(listener);
            let mut connection = self.dialler.dial(&server, config).await?;
            connection.commands.subscribe(script::channel(&self.mailbox.settings.fleet)).await?;
            Ok(connection)
        };
        let connection = within_dial_limit(&server, joining).await?;
        Ok((server, connection))
    }
}

enum Failure {
    Moved(Box<Server>),
    Closed(Fault),
    Other(Fault),
}

async fn within_dial_limit<T>(server: &Server, work: impl Future<Output = Result<T, RedisError>>) -> Result<T, Fault> {
    let result = timeout(DIAL_LIMIT, work).await.map_err(|_| Fault::silence(server, DIAL_LIMIT))?;
    result.map_err(|error| Fault::from_redis(server, &error))
}
