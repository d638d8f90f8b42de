//! The commands that read or describe files.

mod summary;
mod tree;

use std::io::{BufWriter, Write};

use anstyle::AnsiColor;
use clap::CommandFactory;

use ampfuse_config::{self as config, Comments, Kind, Loaded, Overrides, Source};
use ampfuse_proxy::Proxy;
use ampfuse_tune::chance;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Validate the configuration, and print what it comes to
    #[command(after_help = "Examples:
  ampfuse check --config ampfuse.yaml
  ampfuse check --config router.yaml --graph graph.yaml
  ampfuse check --rate 200 --errors 2")]
    Check(Check),
    /// Print the native file that means the same as a sidebreaker or Cosmo one
    #[command(after_help = "Example:\n  ampfuse convert --config config.json > ampfuse.yaml")]
    Convert(Input),
    /// Print the JSON Schema of the native file, for editors
    #[command(after_help = "Example:\n  ampfuse schema > ampfuse.schema.json")]
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(ampfuse completions bash)")]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, clap::Args)]
pub struct Input {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Debug, clap::Args)]
pub struct Check {
    #[command(flatten)]
    input: Input,
    /// Print a native file in JSON, with every default filled in and secrets masked
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    chance: chance::Args,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Check(check) => check.run(),
            Self::Convert(input) => convert(&input.read()?),
            Self::Schema => print(&format!("{:#}\n", config::schema())),
            Self::Completions { shell } => {
                // The script is buffered, because clap_complete panics if it writes to a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::Cli::command(), "ampfuse", &mut script);
                print(&String::from_utf8_lossy(&script))
            }
        }
    }
}

impl Input {
    fn read(&self) -> anyhow::Result<Loaded> {
        let loaded = config::inspect(&self.source, &self.overrides)?;
        loaded.warnings.iter().for_each(|warning| remark("warning", AnsiColor::Yellow, warning));
        loaded.notices.iter().for_each(|notice| remark("notice", AnsiColor::Cyan, notice));
        Ok(loaded)
    }
}

impl Check {
    fn run(self) -> anyhow::Result<()> {
        let loaded = self.input.read()?;
        Proxy::check_authority(&loaded.config)?;
        let mut out = BufWriter::new(std::io::stdout());
        if self.json {
            config::write_json(&loaded.config, &mut out)?;
            out.flush()?;
            // The odds go to stderr, so that stdout stays a valid file.
            return Ok(chance::print(&self.chance, &loaded.config, &mut std::io::stderr())?);
        }
        summary::write(&loaded, &mut out)?;
        out.flush()?;
        Ok(chance::print(&self.chance, &loaded.config, &mut std::io::stdout())?)
    }
}

const COUNTING_MORE: &str = "\
As in Cosmo, only transport errors and timeouts count against a subgraph. To count more, change its keys:
  failure_status: [500-599]   counts server errors
  graphql: true               counts answers with no data and an internal error, even under status 200";

fn convert(loaded: &Loaded) -> anyhow::Result<()> {
    if let Some(proxies) = &loaded.config.defaults.proxy_variables {
        let message = &format!("a native file does not follow HTTP_PROXY; to go on using {proxies}, set the proxy key");
        remark("warning", AnsiColor::Yellow, message);
    }
    let header = if loaded.kind == Kind::Cosmo { COUNTING_MORE } else { "" };
    print(&config::to_yaml(&loaded.config, &Comments { header: header.into(), ..Comments::default() }))
}

fn print(text: &str) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn remark(label: &str, colour: AnsiColor, message: &str) {
    let style = colour.on_default().bold();
    anstream::eprintln!("{style}{label}:{style:#} {message}");
}
