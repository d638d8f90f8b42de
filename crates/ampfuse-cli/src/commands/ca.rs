//! `ampfuse ca`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use ampfuse_config::{BadInput, Identity, printable};
use anyhow::Context;

use crate::serve::ca;

/// Make a certificate authority for `intercept_ca`
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ampfuse ca /etc/ampfuse/ca")]
pub struct Args {
    /// The folder for ca.pem and ca.key, which is made if need be
    dir: PathBuf,
}

pub fn run(Args { dir }: Args) -> anyhow::Result<()> {
    let Identity { cert, key } = ca::generate()?;
    let dir = std::path::absolute(&dir).context("cannot find the folder")?;
    let (cert_path, key_path) = (dir.join(&cert.path), dir.join(&key.path));
    if let Some(taken) = [&cert_path, &key_path].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        let taken = taken.display();
        return Err(
            BadInput(format!("{taken} exists, and clients may trust it. Remove it, or name another folder")).into()
        );
    }
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    create(&key_path, &key.content, 0o600)?;
    create(&cert_path, &cert.content, 0o644).inspect_err(|_| drop(fs::remove_file(&key_path)))?;

    let [cert, key] =
        [cert_path, key_path].map(|path| printable(&serde_json::Value::from(path.to_string_lossy()).to_string()));
    Ok(writeln!(
        anstream::stdout(),
        "# Valid for {} years. Have the callers trust ca.pem. Keep ca.key secret: whoever has it can pose as any site\n\
         # to those callers. Add this to the sidecar's file:\n\
         intercept_ca: {{cert: {cert}, key: {key}}}",
        ca::YEARS
    )?)
}

/// Never replaces a file, and the file has its `mode` before it has any content.
fn create(path: &Path, content: &[u8], #[cfg_attr(not(unix), expect(unused))] mode: u32) -> anyhow::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let written = options.write(true).create_new(true).open(path).and_then(|mut file| file.write_all(content));
    written.with_context(|| format!("cannot write {}", path.display()))
}
