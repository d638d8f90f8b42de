//! The log: one line for each record, as text or JSON.

use std::fmt::{self, Write as _};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ampfuse_config::printable;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Context;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};
use tracing_subscriber::Registry;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;

use super::spool::{Destination, Spool};
use crate::env::unless_empty;

const QUEUE_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(id = "logs")]
pub struct Options {
    /// Whether the log is for people or for programs
    #[arg(long, env = unless_empty("AMPFUSE_LOG_FORMAT"), value_name = "FORMAT")]
    #[arg(value_enum, default_value_t, ignore_case = true)]
    log_format: Format,
    /// The lowest level that is logged
    #[arg(long, env = unless_empty("AMPFUSE_LOG_LEVEL"), value_name = "LEVEL")]
    #[arg(value_enum, default_value_t, ignore_case = true)]
    log_level: Threshold,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Threshold {
    Off,
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Dropping it waits a little for the last lines to be written.
#[derive(Debug)]
pub struct LogGuard(Arc<Spool>);

impl Drop for LogGuard {
    fn drop(&mut self) {
        self.0.flush(FLUSH_TIMEOUT);
    }
}

/// Sends the process's `tracing` records to `stream`.
pub fn start(options: Options, stream: Stream) -> anyhow::Result<LogGuard> {
    let (colour, open): (_, fn() -> io::Result<Destination>) = match stream {
        Stream::Stdout => (AutoStream::choice(&io::stdout()), || Ok(Box::new(io::stdout()))),
        Stream::Stderr => (AutoStream::choice(&io::stderr()), || Ok(Box::new(io::stderr()))),
    };
    let spool = Spool::start("the log".into(), QUEUE_BYTES, open).context("cannot start the log")?;
    let lines = tracing_subscriber::fmt::layer().with_writer(Arc::new(SpoolWriter(spool.clone())));
    let lines = match options.log_format {
        Format::Text => lines.event_format(Text { has_colour: colour != ColorChoice::Never }).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).with_target(false).boxed(),
    };
    let ours = match options.log_level {
        Threshold::Off => LevelFilter::OFF,
        Threshold::Error => LevelFilter::ERROR,
        Threshold::Warn => LevelFilter::WARN,
        Threshold::Info => LevelFilter::INFO,
        Threshold::Debug => LevelFilter::DEBUG,
    };
    // Dependencies log only warnings and errors, since at lower levels they print whole frames, headers included.
    let filter = Targets::new().with_target("ampfuse", ours).with_default(ours.min(LevelFilter::WARN));
    tracing::subscriber::set_global_default(Registry::default().with(lines).with(filter))?;
    Ok(LogGuard(spool))
}

/// Queues each write as one line, which is safe because the formatter writes each record in one piece.
struct SpoolWriter(Arc<Spool>);

impl io::Write for &SpoolWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Text {
    has_colour: bool,
}

impl<N: for<'a> FormatFields<'a> + 'static> FormatEvent<Registry, N> for Text {
    fn format_event(&self, _: &FmtContext<'_, Registry, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let level = *event.metadata().level();
        let colour = match level {
            Level::ERROR => AnsiColor::Red,
            Level::WARN => AnsiColor::Yellow,
            Level::INFO => AnsiColor::Green,
            _ => AnsiColor::Blue,
        };
        let (dim, loud) =
            if self.has_colour { (Style::new().dimmed(), colour.on_default()) } else { Default::default() };
        write!(line, "{dim}{:.3}{dim:#} {loud}{level:<5}{loud:#} ", jiff::Timestamp::now())?;

        let mut parts =
            TextVisitor { is_from_engine: event.metadata().target() == "ampfuse", ..TextVisitor::default() };
        event.record(&mut parts);
        writeln!(line, "{}", printable(&(parts.message + &parts.fields)))
    }
}

#[derive(Default)]
struct TextVisitor {
    is_from_engine: bool,
    message: String,
    fields: String,
}

impl Visit for TextVisitor {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            // The engine's sentence already says what its other fields hold.
            name if self.is_from_engine && name != "rule" => Ok(()),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
