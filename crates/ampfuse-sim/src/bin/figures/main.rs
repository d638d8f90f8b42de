//! Redraws the plots and rewrites the tables of `docs/adaptive-limits.md` or `docs/default-policy.md`.

mod outages;
mod plot;
mod table;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use ampfuse_sim::catalogue;

const USAGE: &str = "usage: figures adaptive-limits|default-policy [SEEDS], with at least 1 seed";
const TABLE_BEGINS: &str = "<!-- results -->\n";
const TABLE_ENDS: &str = "<!-- end of results -->";

fn main() -> Result<(), Box<dyn Error>> {
    let name = env::args().nth(1).ok_or(USAGE)?;
    let seeds =
        env::args().nth(2).map(|seeds| seeds.parse().ok().filter(|seeds| *seeds > 0).ok_or(USAGE)).transpose()?;
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let images = docs.join("images");
    fs::create_dir_all(&images)?;
    let table = match name.as_str() {
        "adaptive-limits" => {
            for (scenario, until) in
                [(catalogue::t1(), 8.0), (catalogue::t3(), 20.0), (catalogue::t4(), 4.0), (catalogue::c2(), 30.0)]
            {
                plot::draw(&scenario, until, &images.join(format!("adaptive-{}.svg", scenario.name.to_lowercase())))?;
            }
            table::results(seeds.unwrap_or(20))
        }
        "default-policy" => {
            outages::draw_all(&images)?;
            outages::results(seeds.unwrap_or(50))
        }
        _ => return Err(USAGE.into()),
    };
    print!("{table}");

    let path = docs.join(name).with_extension("md");
    let page = fs::read_to_string(&path)?;
    let (before, rest) = page.split_once(TABLE_BEGINS).ok_or("the page has lost the mark before its table")?;
    let (_, after) = rest.split_once(TABLE_ENDS).ok_or("the page has lost the mark after its table")?;
    Ok(fs::write(path, [before, TABLE_BEGINS, &table, TABLE_ENDS, after].concat())?)
}
