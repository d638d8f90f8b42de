//! Reading the files again, when they change or on SIGHUP.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use anyhow::bail;

use super::greeting::summary;
use super::listeners::Listeners;
use super::server::Server;
use super::signals::Signals;
use super::watch::Stamps;
use crate::config::{self, Loaded, Overrides, Source};

/// A changed file is read once two polls in a row find it the same, so that its writer has likely finished.
const POLL: Duration = Duration::from_millis(250);
/// Files that never rest are read after this many polls all the same, unless one is still growing.
const PATIENT_POLLS: u32 = 4;
/// A rejected file may name one that is not there yet, and so is not watched. It is tried again this often.
const RETRY: Duration = Duration::from_secs(1);
/// Files that are slow to read are tried again less often: after this many times what the reading took.
const RETRY_COST: u32 = 20;

#[derive(Debug)]
pub struct Reloader {
    reader: Reader,
    /// The files as they were at the latest attempt.
    tried: Stamps,
    /// What the log has said of the configuration in effect.
    said: Vec<String>,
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
        let loaded = config::load(&source, &overrides)?;
        let tried = Stamps::after_reading(&loaded.files, began);
        let reader = Reader { source, overrides, listeners: Listeners::of(&loaded.config) };
        let said = [&loaded.notices[..], &loaded.warnings].concat();
        Ok((Self { reader, tried, said, rejection: None }, loaded))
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
        let (mut before, mut restless) = (self.tried.clone(), 0);
        loop {
            tokio::time::sleep(POLL).await;
            let now = self.tried.again();
            if now != before {
                restless += 1;
                if restless >= PATIENT_POLLS && !now.has_grown_since(&before) {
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
        let (reader, stamps) = (self.reader.clone(), self.tried.again());
        self.tried = stamps.clone();
        // A large graph takes a while, and the admin API shares this thread.
        let read = tokio::task::spawn_blocking(move || reader.read(&stamps)).await;
        if self.tried.again() != self.tried {
            // They were written while being read, which the polls will notice.
            return;
        }
        let result =
            read.unwrap_or_else(|panic| Err(panic.into())).and_then(|loaded| self.adopt(server, loaded, began));
        let (sidecar, earlier) = (&server.serving.sidecar, self.rejection.take());
        sidecar.reload_rejected.store(result.is_err(), Relaxed);
        let Err(error) = result else { return sidecar.events.reloaded(Ok(())) };
        let error = format!("{error:#}");
        if trigger != Trigger::Retry || earlier.is_none_or(|earlier| earlier.error != error) {
            let on_one_line = error.replace(":\n  ", ": ").replace("\n  ", "; ");
            tracing::error!("The reload is rejected, and nothing has changed: {on_one_line}");
            sidecar.events.reloaded(Err(&error));
        }
        self.rejection = Some(Rejection { error, retry_at: Instant::now() + RETRY.max(timer.elapsed() * RETRY_COST) });
    }

    fn adopt(&mut self, server: &Server, loaded: Loaded, began: SystemTime) -> anyhow::Result<()> {
        let (summary, Loaded { config, notices, warnings, files, .. }) = (summary(&loaded.config), loaded);
        if server.apply(config)? {
            tracing::info!("Reloaded: {summary}.");
        } else {
            tracing::info!("Reloaded, and nothing in effect has changed.");
        }
        let is_news = |remark: &&String| !self.said.contains(remark);
        notices.iter().filter(is_news).for_each(|notice| tracing::info!("{notice}"));
        warnings.iter().filter(is_news).for_each(|warning| tracing::warn!("{warning}"));
        self.said = [notices, warnings].concat();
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
}

impl Reader {
    fn read(&self, stamps: &Stamps) -> anyhow::Result<Loaded> {
        // At start-up this would mean the defaults. Here it would throw every upstream away.
        if let Some(path) = stamps.missing_first() {
            bail!("{} is gone, or is not a file that can be read twice", path.display());
        }
        let mut loaded = config::reload(&self.source, &self.overrides)?;
        if let Some(path) = stamps.blank().find(|path| loaded.files.contains(path)) {
            bail!("{} is empty", path.display());
        }

        let bound = self.listeners.with_names_of(&loaded.config);
        let restarts = bound.differences(&Listeners::of(&loaded.config));
        if loaded.config.listen != bound.proxy {
            // The default of `unlisted` must follow the address in use, or a public proxy could open.
            let overrides = Overrides { listen: Some(bound.proxy), ..self.overrides.clone() };
            loaded = config::reload(&self.source, &overrides)?;
        }
        bound.impose(&mut loaded.config)?;
        loaded.warnings.extend(restarts);
        Ok(loaded)
    }
}
