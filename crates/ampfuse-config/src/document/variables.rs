//! `${VAR}` and `${VAR:-default}` in values.

use std::ops::Range;

/// A value may grow by this much, which bounds a file that repeats a long variable.
const MAX_GROWTH: usize = 1 << 20;

/// Looks a variable up. Tests have their own, since the process's cannot safely be changed.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The [`Environment`] of this process.
pub fn process_environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// An unset variable with no default is an error.
    Native,
    /// `$VAR` expands too, and an unset variable is empty.
    Cosmo,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Expanded {
    pub text: String,
    /// The value as a native file would have it, if it names a variable.
    pub template: Option<String>,
    /// The parts of `text` that came from the environment.
    pub variables: Vec<Range<usize>>,
}

/// One variable, trimmed. An empty one is absent.
pub fn variable(name: &str, environment: Environment<'_>) -> Option<String> {
    environment(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Writes `text` so that it expands to itself.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

/// What a variable holds is never expanded again. Errors do not quote the value, which may be a secret.
pub fn expand(value: &str, dialect: Dialect, environment: Environment<'_>) -> Result<Expanded, String> {
    let (mut text, mut template) = (String::new(), String::new());
    let (mut has_variable, mut is_writable) = (false, true);
    let (mut rest, mut variables) = (value, Vec::new());
    while let Some(piece) = next_piece(&mut rest, dialect)? {
        match piece {
            Piece::Literal(literal) => {
                text += literal;
                template += &escape(literal);
            }
            Piece::Variable { name, default } => {
                // Cosmo's `$$VAR` has no native form, where `$${` is a literal.
                is_writable &= !template.ends_with('$');
                let found = environment(name);
                let default = default.or((found.is_none() && dialect == Dialect::Cosmo).then_some(""));
                variables.extend(found.as_ref().map(|found| text.len()..text.len() + found.len()));
                text += match (&found, default) {
                    (Some(found), Some(default)) if found.is_empty() => default,
                    (Some(found), _) => found,
                    (None, Some(default)) => default,
                    (None, None) => return Err(format!("{name} is not set; set it, or write ${{{name}:-default}}")),
                };
                template +=
                    &default.map_or_else(|| format!("${{{name}}}"), |default| format!("${{{name}:-{default}}}"));
                has_variable = true;
            }
        }
        if text.len() > value.len() + MAX_GROWTH {
            return Err("its variables add more than 1 MiB".into());
        }
    }
    Ok(Expanded { text, template: (has_variable && is_writable).then_some(template), variables })
}

enum Piece<'a> {
    Literal(&'a str),
    Variable { name: &'a str, default: Option<&'a str> },
}

fn next_piece<'a>(rest: &mut &'a str, dialect: Dialect) -> Result<Option<Piece<'a>>, &'static str> {
    let text = *rest;
    let (piece, after) = if text.is_empty() {
        return Ok(None);
    } else if let Some(after) = text.strip_prefix("$${") {
        (Piece::Literal("${"), after)
    } else if let Some(after) = text.strip_prefix("${") {
        let (inside, after) = after.split_once('}').ok_or("a ${ is not closed; write $${ for a literal one")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || leading_name(name) != name {
            return Err("a variable is written ${NAME} or ${NAME:-default}; write $${ for a literal ${");
        } else if default.is_some_and(|default| default.contains("${")) {
            return Err("a variable's default cannot hold another variable");
        }
        (Piece::Variable { name, default }, after)
    } else if let Some(after) = text.strip_prefix('$') {
        match leading_name(after) {
            name if name.is_empty() || dialect == Dialect::Native => (Piece::Literal("$"), after),
            name => (Piece::Variable { name, default: None }, &after[name.len()..]),
        }
    } else {
        let (literal, after) = text.split_at(text.find('$').unwrap_or(text.len()));
        (Piece::Literal(literal), after)
    };
    *rest = after;
    Ok(Some(piece))
}

fn leading_name(text: &str) -> &str {
    let is_outside =
        |(index, c): &(usize, char)| !(c.is_ascii_alphabetic() || *c == '_' || *index > 0 && c.is_ascii_digit());
    &text[..text.char_indices().find(is_outside).map_or(text.len(), |(index, _)| index)]
}
