//! Reading the files again, when they change or on SIGHUP.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use ampfuse_config::{self as config, Identity, Loaded, Overrides, Source};
use anyhow::bail;

use super::banner::summary;
use super::ca;
use super::listeners::Listeners;
use super::server::Server;
use super::signals::Signals;
use super::watch::Stamps;

/// A changed file is read once two polls in a row find it the same, so that its writer has likely finished.
const POLL: Duration = Duration::from_millis(250);
/// Files that keep changing are read after this many polls all the same, unless one is still growing.
const MAX_UNSETTLED_POLLS: u32 = 4;
/// Rejected files are read again this often, since they may name a file that does not exist yet and so is not watched.
const RETRY: Duration = Duration::from_secs(1);
/// The wait before that retry is at least this many times as long as the reading took, which bounds its cost.
const RETRY_TO_READ_RATIO: u32 = 20;

#[derive(Debug)]
pub struct Reloader {
    reader: Reader,
    /// The files as they were at the latest attempt.
    tried: Stamps,
    /// The notices and warnings of the configuration in effect, which are not logged again.
    logged: Vec<String>,
    rejection: Option<Rejection>,
}

#[derive(Debug)]
struct Rejection {
    error: String,
    retry_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trigger {
    Hangup,
    Change,
    Retry,
}

impl Reloader {
    /// Reads the files for the first time.
    pub fn load(source: Source, overrides: Overrides) -> anyhow::Result<(Self, Loaded)> {
        let began = SystemTime::now();
        let mut loaded = config::load(&source, &overrides)?;
        if overrides.has_command && loaded.config.intercepts() && loaded.config.intercept_ca.is_none() {
            loaded.config.intercept_ca = Some(ca::generate()?);
        }
        let child_ca = loaded.config.intercept_ca.clone().filter(|_| overrides.has_command);
        let tried = Stamps::after_reading(&loaded.files, began);
        let reader = Reader { source, overrides, listeners: Listeners::of(&loaded.config), child_ca };
        let logged = [&loaded.notices[..], &loaded.warnings].concat();
        Ok((Self { reader, tried, logged, rejection: None }, loaded))
    }

    pub async fn follow(&mut self, server: &Server, hangups: &mut Signals) -> Infallible {
        loop {
            let trigger = tokio::select! {
                _ = hangups.next() => Trigger::Hangup,
                trigger = self.poll() => trigger,
            };
            if trigger == Trigger::Hangup {
                server.serving.sidecar.access_log.reopen();
            }
            self.reload(server, trigger).await;
        }
    }

    async fn poll(&self) -> Trigger {
        let (mut before, mut unsettled) = (self.tried.clone(), 0);
        loop {
            tokio::time::sleep(POLL).await;
            let now = self.tried.refreshed();
            if now != before {
                unsettled += 1;
                if unsettled >= MAX_UNSETTLED_POLLS && !now.has_grown_since(&before) {
                    return Trigger::Change;
                }
                before = now;
            } else if now != self.tried {
                return Trigger::Change;
            } else if self.rejection.as_ref().is_some_and(|rejection| rejection.retry_at <= Instant::now()) {
                return Trigger::Retry;
            }
        }
    }

    async fn reload(&mut self, server: &Server, trigger: Trigger) {
        let (began, timer) = (SystemTime::now(), Instant::now());
        let (reader, stamps) = (self.reader.clone(), self.tried.refreshed());
        self.tried = stamps.clone();
        // A large graph takes a while, and the admin API shares this thread.
        let read = tokio::task::spawn_blocking(move || reader.read(&stamps)).await;
        if self.tried.refreshed() != self.tried {
            // The files changed while they were being read. The next poll will notice, and read them again.
            return;
        }
        let result =
            read.unwrap_or_else(|panic| Err(panic.into())).and_then(|loaded| self.apply(server, loaded, began));
        let (sidecar, earlier) = (&server.serving.sidecar, self.rejection.take());
        sidecar.reload_rejected.store(result.is_err(), Relaxed);
        let Err(error) = result else { return sidecar.events.reloaded(Ok(())) };
        let error = format!("{error:#}");
        if trigger != Trigger::Retry || earlier.is_none_or(|earlier| earlier.error != error) {
            let on_one_line = error.replace(":\n  ", ": ").replace("\n  ", "; ");
            tracing::error!("The reload is rejected, and nothing has changed: {on_one_line}");
            sidecar.events.reloaded(Err(&error));
        }
        self.rejection =
            Some(Rejection { error, retry_at: Instant::now() + RETRY.max(timer.elapsed() * RETRY_TO_READ_RATIO) });
    }

    fn apply(&mut self, server: &Server, loaded: Loaded, began: SystemTime) -> anyhow::Result<()> {
        let (summary, Loaded { config, notices, warnings, files, .. }) = (summary(&loaded.config), loaded);
        if server.apply(config)? {
            tracing::info!("Reloaded: {summary}.");
        } else {
            tracing::info!("Reloaded, and nothing in effect has changed.");
        }
        let is_new = |remark: &&String| !self.logged.contains(remark);
        notices.iter().filter(is_new).for_each(|notice| tracing::info!("{notice}"));
        warnings.iter().filter(is_new).for_each(|warning| tracing::warn!("{warning}"));
        self.logged = [notices, warnings].concat();
        self.tried = self.tried.carried_over_to(&files, began);
        Ok(())
    }
}

/// Reads the files of a process that is already running.
#[derive(Clone, Debug)]
struct Reader {
    source: Source,
    overrides: Overrides,
    listeners: Listeners,
    /// The certificate authority that the command was told to trust when it started.
    child_ca: Option<Identity>,
}

impl Reader {
    fn read(&self, stamps: &Stamps) -> anyhow::Result<Loaded> {
        // At start-up a missing file means the defaults, but here that would drop every upstream.
        if let Some(path) = stamps.missing_main_file() {
            bail!("{} is gone, or is not a file that can be read twice", path.display());
        }
        let mut loaded = config::reload(&self.source, &self.overrides)?;
        if let Some(path) = stamps.blank().find(|path| loaded.files.contains(path)) {
            bail!("{} is empty", path.display());
        }

        let bound = self.listeners;
        let restarts = bound.differences(&Listeners::of(&loaded.config));
        if loaded.config.listen != bound.proxy {
            // The default of `unlisted` depends on `listen`. It must follow the address that is bound, or a public
            // listener could become an open proxy.
            let overrides = Overrides { listen: Some(bound.proxy), ..self.overrides.clone() };
            loaded = config::reload(&self.source, &overrides)?;
        }
        bound.apply_to(&mut loaded.config)?;
        loaded.warnings.extend(restarts);
        if self.overrides.has_command {
            self.keep_child_ca(&mut loaded)?;
        }
        Ok(loaded)
    }

    /// A command reads its roots once, so it would reject every certificate from another authority.
    fn keep_child_ca(&self, Loaded { config, warnings, .. }: &mut Loaded) -> anyhow::Result<()> {
        if self.child_ca.is_none() && config.intercepts() {
            bail!("turning intercept on needs a restart, because the command has not been told to trust a CA of ours");
        }
        if config.intercept_ca.is_some() && config.intercept_ca != self.child_ca {
            warnings.push("Changing intercept_ca needs a restart, because the command has read its roots.".into());
        }
        config.intercept_ca.clone_from(&self.child_ca);
        Ok(())
    }
}
