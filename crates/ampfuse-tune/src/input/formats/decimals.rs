//! Numbers as spreadsheets write them, where `1.500` and `1,500` each mean 1.5 in one country and 1500 in another.

const MARKS: [char; 2] = ['.', ','];
/// Plain, no-break and narrow spaces, and the Swiss apostrophe.
const GROUP_GAPS: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];

/// Reads the last mark as the decimal one, and skips any thousands separators.
pub fn parse(text: &str) -> Option<f64> {
    let (whole, fraction) = text.rsplit_once(MARKS).unwrap_or((text, "0"));
    let decimal_mark = last_mark(text);
    let is_gap = |c| GROUP_GAPS.contains(&c) || (MARKS.contains(&c) && Some(c) != decimal_mark);
    let groups: Vec<_> = whole.split(is_gap).collect();
    let is_grouped_in_threes = groups[1..].iter().all(|group| group.len() == 3);
    let has_digits = whole.ends_with(|c: char| c.is_ascii_digit());
    format!("{}.{fraction}", groups.concat()).parse().ok().filter(|_| has_digits && is_grouped_in_threes)
}

/// The mark in `text`, if it could be either a thousands separator or a decimal mark.
pub fn doubtful_mark(text: &str) -> Option<char> {
    let (whole, rest) = text.split_once(MARKS)?;
    last_mark(text).filter(|_| matches!(whole.len(), 1..=3) && !whole.starts_with('0') && rest.len() == 3)
}

/// The decimal mark of a column: one that leaves no doubt, or else one that most of `cells` have.
pub fn mark_of(cells: &[String]) -> Option<char> {
    let certain = cells.iter().filter(|cell| doubtful_mark(cell).is_none()).find_map(|cell| last_mark(cell));
    let is_usual = |mark: &char| cells.iter().filter(|cell| cell.contains(*mark)).count() > cells.len() / 2;
    certain.or_else(|| MARKS.into_iter().find(is_usual))
}

fn last_mark(text: &str) -> Option<char> {
    text.chars().rfind(|c| MARKS.contains(c))
}
