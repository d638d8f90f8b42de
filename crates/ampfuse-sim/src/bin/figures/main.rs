//! Redraws the plots and rewrites the table of `docs/adaptive-limits.md`. The one argument is the number of seeds.

mod plot;
mod table;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use ampfuse_sim::catalogue;

const SEEDS: u64 = 20;
const TABLE_BEGINS: &str = "<!-- results -->\n";
const TABLE_ENDS: &str = "<!-- end of results -->";

fn main() -> Result<(), Box<dyn Error>> {
    let seeds = match env::args().nth(1) {
        Some(seeds) => seeds.parse().ok().filter(|seeds| *seeds > 0).ok_or("give a number of seeds, from 1")?,
        None => SEEDS,
    };
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    fs::create_dir_all(docs.join("images"))?;
    for (scenario, until) in
        [(catalogue::t1(), 8.0), (catalogue::t3(), 20.0), (catalogue::t4(), 4.0), (catalogue::c2(), 30.0)]
    {
        plot::draw(&scenario, until, &docs.join(format!("images/adaptive-{}.svg", scenario.name.to_lowercase())))?;
    }

    let path = docs.join("adaptive-limits.md");
    let page = fs::read_to_string(&path)?;
    let (before, rest) = page.split_once(TABLE_BEGINS).ok_or("the page has lost the mark before its table")?;
    let (_, after) = rest.split_once(TABLE_ENDS).ok_or("the page has lost the mark after its table")?;
    let table = table::results(seeds);
    print!("{table}");
    Ok(fs::write(path, [before, TABLE_BEGINS, &table, TABLE_ENDS, after].concat())?)
}
