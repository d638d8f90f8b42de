//! Synthetic calls, written as each kind of log has them.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::synthetic::Row;

const AGENT: &str = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36";

#[derive(Clone, Copy, Debug)]
pub enum Format {
    AccessLog,
    Csv,
    Envoy,
    Haproxy,
    Nginx,
}

impl Format {
    pub const ALL: [(Self, &str); 5] = [
        (Self::AccessLog, "access log"),
        (Self::Csv, "CSV"),
        (Self::Envoy, "Envoy"),
        (Self::Haproxy, "HAProxy"),
        (Self::Nginx, "nginx"),
    ];

    pub fn write(self, path: &Path, rows: impl Iterator<Item = Row>) -> io::Result<()> {
        let mut out = BufWriter::new(File::create(path)?);
        if let Self::Csv = self {
            writeln!(out, "time,upstream,status,duration_ms")?;
        }
        for row in rows {
            self.line(&mut out, row)?;
        }
        out.flush()
    }

    fn line(self, out: &mut impl Write, Row { time, status, duration_ms }: Row) -> io::Result<()> {
        // The traffic begins on 2024-05-01, and must end within that month.
        let (seconds, millis, whole_ms) = (time as u64, (time.fract() * 1000.0) as u64, duration_ms as u64);
        let day = seconds / 86_400 - 19_843;
        let clock = format_args!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        let (rfc3339, common) =
            (format_args!("2024-05-{day:02}T{clock}.{millis:03}Z"), format_args!("{day:02}/May/2024:{clock}"));
        let outcome = if status < 500 { "success" } else { "failure" };
        match self {
            Self::AccessLog => writeln!(
                out,
                r#"{{"time":"{rfc3339}","upstream":"pay","status":{status},"duration_ms":{duration_ms:.3},"outcome":"{outcome}","method":"GET","path":"/v1/orders"}}"#
            ),
            Self::Csv => writeln!(out, "{rfc3339},pay,{status},{duration_ms:.3}"),
            Self::Envoy => writeln!(
                out,
                r#"[{rfc3339}] "GET /v1/orders HTTP/1.1" {status} - 0 512 {whole_ms} {whole_ms} "-" "{AGENT}" "00000000-0000-4000-8000-000000000000" "pay:8080" "10.0.0.1:8080""#
            ),
            Self::Haproxy => writeln!(
                out,
                r#"May {day:2} {clock} lb haproxy[7]: 10.0.0.9:40000 [{common}.{millis:03}] web pay/one 0/0/1/{whole_ms}/{whole_ms} {status} 512 - - ---- 1/1/0/0/0 0/0 "GET /v1/orders HTTP/1.1""#
            ),
            Self::Nginx => writeln!(
                out,
                r#"10.0.0.9 - - [{common} +0000] "GET /v1/orders HTTP/1.1" {status} 512 "-" "{AGENT}" {:.3}"#,
                duration_ms / 1000.0
            ),
        }
    }
}
