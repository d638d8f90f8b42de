//! The fields of a proxy's log line: words, and text in quotes.

use memchr::{memchr, memchr_iter, memrchr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Bare(&'a str),
    Quoted(&'a str),
}

impl<'a> Field<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Bare(text) | Self::Quoted(text)) = self;
        text
    }
}

/// Ends early at a quote that is never closed.
#[derive(Clone, Debug)]
pub struct Fields<'a>(pub &'a str);

impl<'a> Fields<'a> {
    /// The date of a line with `[date] "request"`, and the fields from the request on. Any prefix is passed over.
    pub fn after_date(line: &'a str) -> Option<(&'a str, Self)> {
        let bytes = line.as_bytes();
        let close = memchr_iter(b']', bytes).find(|&at| bytes[at + 1..].starts_with(b" \""))?;
        let open = memrchr(b'[', &bytes[..close])?;
        Some((&line[open + 1..close], Self(&line[close + 2..])))
    }

    pub fn bare(&mut self) -> Option<&'a str> {
        if let Field::Bare(word) = self.next()? { Some(word) } else { None }
    }

    pub fn quoted(&mut self) -> Option<&'a str> {
        if let Field::Quoted(text) = self.next()? { Some(text) } else { None }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let rest = self.0.trim_ascii_start();
        let (field, length) = if let Some(inside) = rest.strip_prefix('"') {
            // Envoy escapes nothing, so only a quote that ends a word ends the field.
            let bytes = inside.as_bytes();
            let ends_word = |at: usize| bytes.get(at + 1).is_none_or(u8::is_ascii_whitespace);
            let mut from = 0;
            let close = loop {
                let at = from + memchr(b'"', &bytes[from..])?;
                if ends_word(at) {
                    break at;
                }
                from = at + 1;
            };
            (Field::Quoted(&inside[..close]), close + 2)
        } else {
            let length = rest.bytes().position(|byte| byte.is_ascii_whitespace()).unwrap_or(rest.len());
            (Field::Bare(&rest[..length]), length)
        };
        self.0 = &rest[length..];
        (length > 0).then_some(field)
    }
}

/// Whether `text` begins like `pattern`, in which `9` stands for any digit.
pub fn begins_like(text: &str, pattern: &str) -> bool {
    let agree = |(byte, wanted): (u8, u8)| if wanted == b'9' { byte.is_ascii_digit() } else { byte == wanted };
    text.len() >= pattern.len() && text.bytes().zip(pattern.bytes()).all(agree)
}

/// Without the `web-1  | ` that Docker Compose puts before each line.
pub fn without_container(line: &str) -> &str {
    let after_name = line.trim_start().split_once(' ').and_then(|(_, rest)| rest.trim_start().strip_prefix('|'));
    after_name.unwrap_or(line).trim_start()
}
